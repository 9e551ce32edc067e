import pytest

from envbuild.base.errors import EnvbuildError
from envbuild.resolve.projects.readers import setup_py
from support.projects import init_from, left_out, named, write

pytestmark = pytest.mark.usefixtures("project")

CFG = """
    [metadata]
    name = own
    [options]
    python_requires = >=3.12
    install_requires =
        peft>=0.10  # for adapters
        # trl
        tomli; python_version < "3.11"
    [options.extras_require]
    deep_speed = file: more.txt
"""


@pytest.mark.parametrize("source", ["setup.cfg", "setup.py", "pyproject.toml", "."])
def test_setup_cfg(source):
    files = {"setup.cfg": CFG, "more.txt": "deepspeed", "pyproject.toml": "[tool.black]"}
    profile = init_from(
        files | {"setup.py": "import setuptools\nsetuptools.setup()"}, source, extras=["deep_speed"]
    )
    assert (named(profile), profile.python) == (["peft>=0.10", "deepspeed"], "3.12")


def test_a_plain_script_does_not_run():
    script = """
        raise SystemExit("This must not run")
        BASE = ["peft"]
        EXTRAS = {"train": BASE + ["trl"], ":sys_platform == 'win32'": "pywin32"}
        setup(name="own", version=version(), install_requires=BASE, extras_require=EXTRAS)
    """
    profile = init_from({"setup.py": script}, extras=["train"])
    assert named(profile) == ["peft", "trl"]
    assert "pywin32" in left_out(profile)


@pytest.mark.parametrize(
    "script",
    [
        "R = ['a']\nR.append('b')\nsetup(install_requires=R)",
        "R = ['a']\nR += ['b']\nsetup(install_requires=R)",
        "R = ['a']\nif x:\n R = ['b']\nsetup(install_requires=R)",
        "R = ['a']\nS = R\nS.append('b')\nsetup(install_requires=R)",
        "R = ['a']\nS = {'r': R}\nS['r'].append('b')\nsetup(install_requires=R)",
        "R = ['a']\ndef f(R):\n setup(install_requires=R)",
        "R = ['a']\nfrom other import R\nsetup(install_requires=R)",
        "R = R + ['a']\nsetup(install_requires=R)",
        "setup(**options)",
        "setup(pbr=True)",
        "if x:\n setup(install_requires=['a'])\nelse:\n setup()",
    ],
)
def test_any_other_must_run(project, script):
    write({"setup.py": script})
    assert setup_py.read(project / "setup.py").must_run


@pytest.mark.server
def test_a_script_runs_in_the_sandbox_only(project):
    script = f"""
        import contextlib, setuptools
        with contextlib.suppress(OSError):
            open({str(project / "ran-on-the-host")!r}, "w")
        setuptools.setup(
            name="own",
            install_requires=open("list.txt").read().split(),
            extras_require={{name: [name + "; os_name == 'posix'"] for name in ("trl", "wandb")}},
        )
    """
    profile = init_from({"setup.py": script, "list.txt": "peft>=0.10"}, extras=["trl"])
    assert named(profile) == ["peft>=0.10", 'trl ; os_name == "posix"']
    assert "--extra wandb" in left_out(profile)
    assert not (project / "ran-on-the-host").exists()


@pytest.mark.server
def test_a_folder_does_without_a_script_that_fails():
    files = {"setup.py": "raise SystemExit('no compiler here')", "requirements.txt": "peft"}
    with pytest.raises(EnvbuildError, match="no compiler here"):
        init_from(files)
    profile = init_from(files, ".")
    assert named(profile) == ["peft"]
    assert "did not run" in profile.notes[0]
