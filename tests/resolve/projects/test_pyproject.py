import re

import pytest

from envbuild.base.errors import UsageError
from support.projects import init_from, left_out, named

pytestmark = pytest.mark.usefixtures("project")

EXTRAS = """
    [project]
    name = "My_Project"
    dependencies = ["torch"]
    [project.optional-dependencies]
    train = ["bitsandbytes<0.48", "transformers"]
    serve = ["fastapi", "my-project[all]"]
    all = ["my-project[train,serve]"]
    [dependency-groups]
    test = ["pytest"]
    dev = [{include-group = "Test"}, "ruff"]
"""


@pytest.mark.parametrize(
    ("options", "packages", "listed"),
    [
        ({}, "torch", "train serve all test dev"),
        ({"extras": ["Train"]}, "torch bitsandbytes<0.48 transformers", "serve all test dev"),
        ({"extras": ["all"]}, "torch fastapi bitsandbytes<0.48 transformers", "test dev"),
        ({"groups": "dev"}, "torch ruff pytest", "train serve all test"),
    ],
)
def test_extras_and_groups_are_chosen_or_listed(options, packages, listed):
    profile = init_from({"pyproject.toml": EXTRAS}, **options)
    assert named(profile) == packages.split()
    assert re.findall(r"--(?:extra|group) (\w+)", left_out(profile)) == listed.split()


@pytest.mark.parametrize(("extra", "fix"), [("trian", "Did you mean 'train'"), ("dev", "Use --group dev")])
def test_an_unknown_extra(extra, fix):
    with pytest.raises(UsageError, match=fix):
        init_from({"pyproject.toml": EXTRAS}, extras=[extra])


@pytest.mark.parametrize(
    ("required", "version_file", "python"),
    [
        ("==3.10.*", "", "3.10"),
        ("==3.11.9", "", "3.11"),
        (">=3.8.*", "", "3.11"),
        (">=3.12", "", "3.12"),
        (">=3.10", "# ours\n3.13.2\n", "3.13"),
        (">=3.12", "3.10", "3.12"),
        ("", "3.8", "3.10"),
        ("", "my-env", "3.11"),
    ],
)
def test_the_python(required, version_file, python):
    toml = f'[project]\nrequires-python = "{required}"\ndependencies = ["torch"]'
    assert init_from({"pyproject.toml": toml, ".python-version": version_file}).python == python


def test_a_python_that_images_lack_is_refused_with_a_fix_that_works():
    files = {"pyproject.toml": '[project]\nrequires-python = "<3.10"\ndependencies = ["torch"]'}
    with pytest.raises(UsageError, match=r"--python 3\.10"):
        init_from(files)
    assert init_from(files, python="3.10").python == "3.10"


def test_dynamic_dependencies_from_files():
    toml = """
        project = {name = "a", dynamic = ["version", "dependencies", "optional-dependencies"]}
        [tool.setuptools.dynamic]
        dependencies.file = ["main.txt"]
        optional-dependencies.train.file = "train.txt"
    """
    profile = init_from({"pyproject.toml": toml, "main.txt": "peft", "train.txt": "trl"}, extras=["train"])
    assert named(profile) == ["peft", "trl"]


def test_uv_sources():
    toml = """
        project = {name = "a", dependencies = ["six>1", "peft[x]>0.1", "core", "secret", "gone", "mac"]}
        [tool.uv]
        workspace.members = ["libs/*"]
        index = [{name = "ours", url = "https://example.org/whl/cu118", explicit = true}]
        [tool.uv.sources]
        six = {path = "vendor/our-six"}
        gone = {path = "vendor/gone"}
        peft = {git = "https://example.org/peft", tag = "v1", subdirectory = "py"}
        core = {workspace = true}
        base = {workspace = true}
        secret = {index = "ours"}
        mac = [{git = "https://example.org/mac", marker = "sys_platform == 'darwin'"}]
    """
    profile = init_from(
        {
            "pyproject.toml": toml,
            "vendor/our-six/setup.py": "from setuptools import setup\nsetup(name='six')",
            "libs/one/pyproject.toml": 'project = {name = "core", dependencies = ["base"]}',
            "libs/two/pyproject.toml": 'project = {name = "base"}',
        }
    )
    assert named(profile) == [
        "six @ ../vendor/our-six",
        "peft[x] @ git+https://example.org/peft@v1#subdirectory=py",
        "core @ ../libs/one",
        "base @ ../libs/two",
        "secret",
        'mac ; sys_platform != "darwin"',
    ]
    assert "the index of secret" in left_out(profile)
    assert "vendor/gone is not on this machine" in left_out(profile)
    assert profile.hardware.cuda is None


def test_uv_limits():
    toml = """
        project.dependencies = ["peft[x]<0.5", "trl"]
        [tool.uv]
        constraint-dependencies = ["numpy<2"]
        override-dependencies = ["peft==0.12.0", "protobuf>5"]
        exclude-newer = "2024-01-01"
    """
    profile = init_from({"pyproject.toml": toml})
    assert (named(profile), profile.constraints) == (["trl", "peft[x]==0.12.0"], ("numpy<2",))
    assert "protobuf>5" in left_out(profile)
    assert "exclude-newer" in left_out(profile)


def test_poetry_with_only_dependencies():
    profile = init_from({"pyproject.toml": '[tool.poetry.dependencies]\ntorch = "^2.4"'})
    assert named(profile) == ["torch<3.0,>=2.4"]


def test_poetry():
    toml = """
        [tool.poetry.dependencies]
        python = "~3.10 || ~3.12"
        torch = {version = "^2.4.0+cu124", source = "ours"}
        numpy = [{version = "1.26.4", python = "<3.13"}, {version = "^2", python = ">=3.13"}]
        ray = {version = "^1.0 || ^2.1", extras = ["tune"]}
        peft = {git = "git@example.org:hf/peft.git", rev = "dev"}
        trl = {version = "*", optional = true}
        wandb = {version = "!=0.16.1", optional = true}
        [tool.poetry.extras]
        train = ["TRL"]
        logs = ["wandb"]
        [tool.poetry.group.dev.dependencies]
        pytest = "~8.1"
    """
    profile = init_from({"pyproject.toml": toml}, extras=["train"], groups=["dev"], python="3.12")
    assert named(profile) == [
        "torch<3.0.0,>=2.4.0",
        'numpy==1.26.4 ; python_version < "3.13"',
        "ray[tune]<3.0,>=1.0",
        "peft @ git+ssh://git@example.org/hf/peft.git@dev",
        "trl",
        "pytest<8.2,>=8.1",
    ]
    assert profile.hardware.cuda == "12.4"
    assert "--extra logs" in left_out(profile)


def test_poetry_says_where_standard_dependencies_come_from():
    toml = """
        project.dependencies = ["torch (>=2.4)", "peft"]
        [tool.poetry]
        dependencies.torch.source = "gpu"
        source = [{name = "gpu", url = "https://example.org/cu118", priority = "explicit"}]
    """
    profile = init_from({"pyproject.toml": toml})
    assert (named(profile), profile.hardware.cuda) == (["torch>=2.4", "peft"], "11.8")


@pytest.mark.parametrize(
    "text",
    [
        'project.dependencies = "torch"',
        "project = 1",
        'project.dependencies = ["a @ https://[x/a.zip"]',
        "project.dependencies = [1]",
        'dependency-groups.a = [{include-group = "b"}]',
        'tool.poetry.dependencies.torch = "newest"',
        'project = {dependencies = ["a"], requires-python = 3.10}',
        'project.dependencies = ["a"]\ntool.uv.sources.a = {}',
        'project.dependencies = ["a"]\ntool.uv.sources.a = {url = 1}',
        'project.dependencies = ["a"]\ntool.uv.index = [{url = 1}]',
    ],
)
def test_a_wrong_file_is_named(text):
    with pytest.raises(UsageError, match=r"^pyproject\.toml"):
        init_from({"pyproject.toml": text})
