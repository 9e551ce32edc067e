"""Run `nox --list`. Each profile has a session that checks its lock on this machine, with no image."""

import os
import tomllib
from pathlib import Path

import nox

ROOT = Path(__file__).parent
PROFILES = sorted(path.stem for path in (ROOT / "profiles").glob("[!_]*.toml"))
REQUIREMENTS = "requirements-dev.txt"

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "types", "tests"]


def set_up(session: nox.Session) -> None:
    session.install("--require-hashes", "--requirement", REQUIREMENTS)
    session.install("--no-deps", "--editable", ".")


def add_profile_session(profile: str) -> None:
    def check(session: nox.Session) -> None:
        set_up(session)
        venv = session.cache_dir / f"{profile}-stack"
        session.run("envbuild", "install", profile, "--venv", str(venv), *session.posargs)

    lock = tomllib.loads((ROOT / "images" / profile / "lock.toml").read_text(encoding="utf-8"))
    check.__doc__ = f"Run the smoke suite in a Python {lock['inputs']['python']} venv made from this lock."
    nox.session(name=profile)(check)


for name in PROFILES:
    if (ROOT / "images" / name / "lock.toml").exists():
        add_profile_session(name)


@nox.session
def image(session: nox.Session) -> None:
    """Make images: nox -s image -- t4-cu121 (cpu by default)."""
    set_up(session)
    session.run("envbuild", "make", *(session.posargs or ["cpu"]))


@nox.session
def locks(session: nox.Session) -> None:
    """Move every built-in lock and the development tools to the newest versions that work."""
    set_up(session)
    # A private index must not decide what ships.
    session.run(
        "envbuild", "lock", "--upgrade", *(session.posargs or PROFILES), env={"PIP_CONFIG_FILE": os.devnull}
    )
    sources = ("pyproject.toml", "--group", "dev", "--universal", "--python-version", "3.11")
    output = ("--generate-hashes", "--no-header", "--no-annotate", "--quiet", "--output-file", REQUIREMENTS)
    session.run("uv", "pip", "compile", *sources, "--upgrade", *output)


@nox.session
def payload(session: nox.Session) -> None:
    """Bring the built-in locks up to date with the suite, the guards and the templates."""
    set_up(session)
    session.run("envbuild", "lock", "--upgrade-package", "envbuild", *PROFILES)


@nox.session
def stacks(session: nox.Session) -> None:
    """Run the recorded stacks again, and report where the rules and reality differ."""
    set_up(session)
    session.run("python", "-m", "stacks", *session.posargs, env={"PYTHONPATH": "tools"})


@nox.session
def cases(session: nox.Session) -> None:
    """Run the tests that each make a whole CUDA stack from a small dependency file."""
    set_up(session)
    session.run("pytest", "-m", "projects", *session.posargs)


@nox.session
def projects(session: nox.Session) -> None:
    """Take a folder of real projects through init, make and their own imports. See docs/projects.md."""
    set_up(session)
    session.run("python", "-m", "projects", *session.posargs, env={"PYTHONPATH": "tools"})


@nox.session
def bench(session: nox.Session) -> None:
    """Time envbuild beside Docker and buildah, or `-- commands`, or `-- scaling`. See docs/speed.md."""
    set_up(session)
    session.run("python", "-m", "bench", *session.posargs, env={"PYTHONPATH": "tools"})


@nox.session
def fleet(session: nox.Session) -> None:
    """Test against a real Slurm, Apptainer and Kubernetes on loopback. Needs root."""
    set_up(session)
    session.run("bash", "tools/fleet/install.sh", external=True)
    session.run("pytest", "-m", "fleet", "tests/runtime", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting, and that imports follow the layers."""
    set_up(session)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-logo")


@nox.session
def types(session: nox.Session) -> None:
    """Check the source's types."""
    set_up(session)
    session.run("mypy")


@nox.session
def quick(session: nox.Session) -> None:
    """Lint, types, and the tests that need no torch stack, server or network."""
    lint(session)
    session.run("mypy")
    chosen = (
        "-m",
        "not (stack or server or engine or fleet or projects or gpu)",
        "--ignore=tests/repository",
    )
    session.run("pytest", "--numprocesses=auto", *chosen, *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests: nox -s tests -- -m 'not stack' leaves out those that need torch."""
    set_up(session)
    session.run("pytest", *session.posargs)
