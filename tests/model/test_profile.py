import tomllib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envbuild.base.errors import UsageError
from envbuild.model import profile as profiles
from envbuild.model.profile.dump import dumps

CLEAN = """description = "Mine"
python = "3.11"
packages = ["torch==2.4.1", "peft"]
apt = ["git"]

[hardware]
gpu = "T4"
count = 2
cuda = "12.1"
driver = "570"

[env]
A = "b"
"""


def load(project, text, name="mine"):
    path = project / "profiles" / f"{name}.toml"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return profiles.load(name)


@pytest.mark.parametrize(
    ("name", "hardware", "python"),
    [
        ("t4-cu121", "T4", "3.11"),
        ("t4x2-cu128", "2 x T4", "3.13"),
        ("a100-cu128", "A100", "3.13"),
        ("h100-cu130", "H100", "3.13"),
        ("cpu", "x86-64 CPU with AVX2", "3.11"),
        (" Intel-CPU ", "Xeon with AVX-512 or AMX", "3.11"),
    ],
)
def test_built_in_profiles(project, name, hardware, python):
    profile = profiles.load(name)
    assert (str(profile.hardware), profile.python) == (hardware, python)
    assert {"accelerate", "bitsandbytes", "peft", "transformers"} < set(profile.packages)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("gpu", "GPU").replace("[hardware]", "[Hardware]").replace('"T4"', '" tesla t4 "'),
        CLEAN.replace('"torch==2.4.1", "peft"', '" PEFT", "", "Torch == 2.4.1", "peft"'),
        CLEAN.replace('"git"', '"Git ", "git"').replace('"570"', "570").replace("count = 2", 'count = "2"'),
    ],
)
def test_files_as_people_save_them(project, text):
    assert load(project, text) == load(project, CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "line", "remedy"),
    [
        ("packages", "pakages", 3, "Did you mean 'packages'?"),
        ("count", "cuont", 8, "Did you mean 'count'?"),
        ('"T4"', '"T44"', 7, "T4"),
        ('"T4"', "T4", 7, "straight quotes"),
        ('"T4"', "\u201cT4\u201d", 7, "straight quotes"),
        ("count =", "count\u00a0=", 8, "NO-BREAK SPACE"),
        ('"3.11"', "3.11", 2, "in quotes"),
        ('"3.11"', '"3.9"', 2, "3.10, 3.11, 3.12"),
        ('"3.11"', '"3.11.2"', 2, "two numbers"),
        ('"12.1"', "12.1", 9, "in quotes"),
        ("count = 2", "count = 0", 8, "whole number"),
        ("count = 2", "count = true", 8, "whole number"),
        ('"peft"]', '\n  "peft",\n  "not a name"]', 5, "one package per item"),
        ('"peft"', '"--index-url=x"', 3, "one package per item"),
        ('"peft"', '"peft @ https://user:hunter2@example.test/p.whl"', 3, "uv or pip settings"),
        ('["git"]', '"git"', 4, "a list"),
        ('"git"', '"git; rm -rf /"', 4, "one name per item"),
        ('"git"', '"bash-"', 4, "one name per item"),
        ('gpu = "T4"\n', "", 7, "Add a gpu"),
        ("count = 2", 'python = "3.11"', 8, "above the first"),
        ('apt = ["git"]', 'gpu = "T4"', 4, "under [hardware]"),
        ('A = "b"', 'packages = "x"', 13, "out of [env]"),
        ('A = "b"', 'A = "b\\nRUN x"', 13, "one plain line"),
        ('A = "b"', '"A B" = "c"', 13, "letters, digits"),
        ('A = "b"', 'HF_TOKEN = "hunter2"', 13, "--env HF_TOKEN"),
        ('A = "b"', 'PROXY = "http://me:hunter2@example.test"', 13, "--env PROXY"),
        ('description = "Mine"', "format = 2", 1, "Upgrade envbuild"),
        ('description = "Mine"', 'extends = "cpuu"', 1, "Did you mean 'cpu'?"),
        ('description = "Mine"', 'checks = ["gone.py"]', 1, "Check the path"),
    ],
)
def test_a_mistake_gets_its_line_and_a_remedy(project, old, new, line, remedy):
    with pytest.raises(UsageError) as caught:
        load(project, CLEAN.replace(old, new))
    assert caught.value.cause.startswith(f"profiles/mine.toml:{line}: ")
    assert remedy in caught.value.fix
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"# caf\xe9", "not UTF-8"),
        ("", "empty"),
        ("#" * 300_000, "larger than 256 KiB"),
        ("a = " + "[" * 50_000, "nested too deeply"),
        ("python" + ".a" * 2000 + " = 1", "cannot be a table"),
    ],
    ids=["latin-1", "empty", "large", "deep", "deep table"],
)
def test_unreadable_files(project, text, cause):
    with pytest.raises(UsageError, match=cause):
        load(project, text)


def test_a_child_overrides_single_items(project):
    load(project, CLEAN, "parent")
    child = load(
        project,
        'extends = "parent"\npackages = ["torch>=2.5"]\napt = ["curl"]\nhardware.count = 1\nenv.B = 1',
    )
    assert child.packages == ("peft", "torch>=2.5")
    assert child.apt == ("curl", "git")
    assert (child.hardware.gpu.name, child.hardware.count, child.env) == ("T4", 1, {"A": "b", "B": "1"})


def test_a_local_profile_may_extend_its_built_in_namesake_without_changing_others(project):
    assert "trl" in load(project, 'extends = "cpu"\npackages = ["trl"]', "cpu").packages
    assert "trl" not in profiles.load("intel-cpu").packages


def test_a_circle_is_refused(project):
    load(project, CLEAN, "b")
    load(project, 'extends = "b"', "a")
    with pytest.raises(UsageError, match="circle"):
        load(project, 'extends = "a"', "b")


def test_an_unknown_name_gets_a_suggestion(project):
    with pytest.raises(UsageError, match="Did you mean 't4-cu121'"):
        profiles.load("t4-cu12")


def test_a_written_out_profile_loads_the_same(project):
    original = load(project, CLEAN)
    assert load(project, dumps(original)) == original
    assert tomllib.loads(dumps(profiles.load("intel-cpu")))["hardware"] == {"cpu": "xeon"}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.integers(0, len(CLEAN)), st.integers(0, 8), st.text("\"'[]{}=.,#\n\\ab1 -", max_size=6))
def test_a_damaged_profile_loads_or_names_its_file(project, at, cut, text):
    try:
        assert load(project, CLEAN[:at] + text + CLEAN[at + cut :]).name == "mine"
    except UsageError as error:
        assert error.cause.startswith("profiles/mine.toml")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_a_profile_from_powershell(project, encoding):
    mark = "" if encoding == "utf-16" else "\ufeff"
    assert load(project, (mark + CLEAN.replace("\n", "\r\n")).encode(encoding)) == load(project, CLEAN)
