"""What every runner on this machine must do. The clusters' tests have the same."""

import pytest

from runtime.clusters.scripted import LONG
from support.cli import envbuild


@pytest.mark.parametrize("runner", ["sandbox", pytest.param("docker", marks=pytest.mark.engine)])
def test_a_long_argument_arrives(runner, tiny, request):
    if runner == "docker":
        request.getfixturevalue("engine")
    assert envbuild("run", "tiny", f"--runner={runner}", "--", "printf", "%s", LONG).stdout == LONG
