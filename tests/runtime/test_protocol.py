"""What every runner on this machine must do. The clusters' tests have the same."""

import pytest

from envbuild import load_profile
from envbuild.image.plan import make_plan
from envbuild.model.lock_file import stored
from envbuild.runtime.checks import suite_command
from runtime.clusters.scripted import LONG
from support.cli import envbuild


@pytest.mark.parametrize("runner", ["sandbox", pytest.param("docker", marks=pytest.mark.engine)])
def test_a_long_argument_arrives(runner, tiny, request):
    if runner == "docker":
        request.getfixturevalue("engine")
    assert envbuild("run", "tiny", f"--runner={runner}", "--", "printf", "%s", LONG).stdout == LONG


def test_the_suite_fits_in_such_an_argument(released):
    profile = load_profile("gpu")
    longest = max(map(len, suite_command(make_plan(profile, *stored(profile)))))
    assert 10_000 < longest <= len(LONG)
