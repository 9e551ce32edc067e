"""Addresses in a profile's packages, and its [builds]."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envbuild.base.errors import UsageError
from envbuild.model import profile as profiles
from envbuild.model.profile.dump import dumps
from envbuild.model.profile.packages import read_package


def load(project, *packages, more=""):
    (project / "mine.toml").write_text(f"packages = {json.dumps(packages)}\n{more}")
    return profiles.load("mine.toml")


def test_an_address_stays_out_of_the_image(project):
    profile = load(
        project, "My_Tool[a] @ git+ssh://git@example.test/o/r.git@fix/x#subdirectory=py/; os_name=='posix'"
    )
    address = profile.direct[0].address
    assert (address.url, address.ref, address.subdirectory) == (
        "ssh://git@example.test/o/r.git",
        "fix/x",
        "py",
    )
    assert profile.packages == ('my-tool[a]; os_name == "posix"',)
    assert "example.test" not in dumps(profile) + str(profile.source_keys)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("git+https://example.test/o/peft.git@main", '"peft @ git+https://example.test/o/peft.git@main"'),
        (
            "-e git+https://example.test/o/r#egg=tool[a]",
            '"tool[a] @ git+https://example.test/o/r#egg=tool[a]"',
        ),
        ("https://example.test/a_b-1.0-py3-none-any.whl", '"a-b @ https://example.test/a_b-1.0-py3'),
        ("https://example.test/o/peft/archive/main.zip", '"peft @ https://'),
        ("a @ git+https://hunter2@example.test/r", "credential helper"),
        ("git+https://me:hunter2@example.test/r", "credential helper"),
        ("a @ git+ssh://me:hunter2@example.test/r", "credential helper"),
        ("a @ https://example.test/a.zip?token=hunter2", "netrc"),
        ("a @ git+git@example.test:o/r.git", "git+ssh://"),
        ("a @ git+ssh://git@example.test:o/r.git", "not a colon"),
        ("a @ https://example.test/o/r", "git+"),
        ("a @ hg+https://example.test/r", "git+https"),
        ("a @ git+https://example.test/r@--help", "@main"),
        ("a @ git+https://example.test/r#subdirectory=../x", "source's top"),
        ("a @ https://example.test/a.zip#sha256=12", "64 digits"),
        ("a @ ../gone", "profile's folder"),
    ],
)
def test_a_bad_address_gets_a_remedy(project, line, remedy):
    with pytest.raises(UsageError) as caught:
        load(project, line)
    assert remedy in caught.value.fix
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('require = ["a"]', "unknown key"),
        ('env = { HF_TOKEN = "x" }', "credential"),
        ('github = "https://example.test/o/r"', "not a repository"),
        ('asset = "{version.real}/a.whl"', "not a release's tag"),
        ('prebuilt = [{ versions = ["1"], torch = [2.10] }]', "not a valid torch"),
        ('prebuilt = [{ versions = ["1"] }]', "lacks cuda"),
    ],
)
def test_a_bad_recipe_is_refused(project, table, cause):
    with pytest.raises(UsageError, match=cause):
        load(project, more=f"[builds.a]\n{table}")


PIECES = [
    "a",
    " @ ",
    "git+",
    "https://",
    "file:",
    "[",
    "]",
    "@",
    "#",
    "=",
    ";",
    ":",
    "/",
    "~",
    ".whl",
    "%00",
    "egg",
]


@settings(derandomize=True, max_examples=400, database=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=9).map("".join))
def test_any_item_is_read_or_refused(text):
    with suppress(UsageError):
        name, _ = read_package(text, Path("/nowhere"))
        assert name.replace("-", "").isalnum()
