from pathlib import Path

import pytest

from envbuild.base.errors import UsageError
from support.projects import init_from, named

pytestmark = pytest.mark.usefixtures("project")

TOML = 'project.dependencies = ["peft"]'


@pytest.mark.parametrize(
    ("files", "read", "passed_over"),
    [
        ({"pyproject.toml": TOML, "requirements.txt": "trl"}, "pyproject.toml", "requirements.txt"),
        (
            {"pyproject.toml": "[tool.black]", "Requirements.txt": "peft", "requirements-dev.txt": "pytest"},
            "Requirements.txt",
            "requirements-dev.txt",
        ),
        ({"setup.py": "setup(name='a')", "requirements.txt": "peft"}, "requirements.txt", ""),
        ({"requirements.txt": "-r requirements/a.txt", "requirements/a.txt": "peft"}, "requirements.txt", ""),
        ({"requirements/gpu.txt": "peft"}, "requirements/gpu.txt", ""),
        (
            {"requirements.in": "peft", "requirements.txt": "peft==1\n # via -r r.in\nsix==1\n # via peft"},
            "requirements.in requirements.txt",
            "",
        ),
    ],
)
def test_a_folder_says_what_it_chose(files, read, passed_over):
    profile = init_from(files, ".")
    assert named(profile) == ["peft"]
    assert list(map(str, profile.read)) == read.split()
    assert [each.what for each in profile.left_out] == passed_over.split()


def test_a_file_with_nothing_to_add_is_not_called_left_out():
    profile = init_from({"pyproject.toml": TOML, "requirements.txt": "peft"}, ".")
    assert (profile.left_out, profile.notes) == ((), ("Passed over, with nothing to add: requirements.txt.",))


def test_a_file_that_is_passed_over_still_gives_the_python():
    assert (
        init_from({"requirements.txt": "peft", "environment.yml": "dependencies: [python=3.12]"}, ".").python
        == "3.12"
    )


def test_the_code_is_named_where_there_is_some():
    assert init_from({"a/requirements.txt": "peft"}).own_code == ()
    profile = init_from({"b/requirements.txt": "peft", "b/train.py": ""})
    assert profile.own_code == (Path("profiles/../b"),)


@pytest.mark.parametrize(
    ("files", "source", "said"),
    [
        ({"requirements-cpu.txt": "a", "requirements-gpu.txt": "a"}, ".", "Choose with --from.*gpu.txt"),
        ({"requirements/a/r.txt": "a", "requirements/b/r.txt": "a"}, ".", "Choose with --from.*b/r.txt"),
        ({"README.md": ""}, ".", "has no pyproject.toml"),
        ({"Dockerfile.gpu": "FROM a"}, None, "is a Dockerfile"),
        ({"train.ipynb": "{}"}, None, "is a notebook"),
        ({"train.py": ""}, None, "is Python code"),
        ({"r.txt": "# Nothing"}, None, "names no packages"),
        ({"pyproject.toml": 'dependency-groups.dev = ["a"]'}, None, "--group"),
        ({"r.txt": "peft\n-r gone.txt"}, None, "r.txt:2: gone.txt is not a file"),
        ({}, "gone", "not a file or a folder"),
    ],
)
def test_what_cannot_be_read(files, source, said):
    with pytest.raises(UsageError, match=said):
        init_from(files, source)
    assert not Path("profiles").exists()
