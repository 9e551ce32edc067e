"""A later envbuild leaves today's files and images alone, and still judges them by what it knows."""

import json
import subprocess
import tomllib

import pytest

from support.cli import COMMAND, envbuild, envbuild_json
from support.released import SIGNATURE, SIGNED_SUMMARY, append, contents, later_release

RULE = """
[[rules]]
id = "tiny-tool-is-broken"
when = [{ tiny-tool = "<2" }]
cause = "It trains nothing."
"""


@pytest.fixture
def later(tmp_path):
    return later_release(tmp_path / "later")


def on(release):
    return {"env": {"PYTHONPATH": release.parent}}


def report(command, release=None):
    """`tiny` has no torch, so only some of its checks can pass."""
    prefix = ["env", f"PYTHONPATH={release.parent}"] if release else []
    words = [*prefix, *COMMAND, *command.split(), "tiny", "--locked", "--json"]
    return json.loads(subprocess.run(words, capture_output=True).stdout)


@pytest.mark.parametrize("name", ["cpu", "t4-cu121"])
def test_a_built_in_lock_stays_current(project, later, name):
    envbuild("lock", name)
    before = contents(project)
    envbuild("lock", name, "--check", **on(later))
    assert envbuild_json("lock", name, **on(later))["moved"] == []
    assert contents(project) == before


def test_the_files_and_the_digest_stay_until_an_upgrade(tiny, project, later, tmp_path):
    digest = envbuild_json("build", "tiny")["image"]["digest"]
    before = contents(project)
    for words in (["lock", "--check"], ["lock"], ["build", "--locked"]):
        envbuild(*words, "tiny", **on(later))
    assert envbuild_json("build", "tiny", **on(later))["image"]["digest"] == digest
    assert contents(project) == before

    append(project / "profiles/tiny.toml", 'apt = ["jq"]\n')
    assert not any(
        line.startswith("envbuild") for line in envbuild_json("lock", "tiny", **on(later))["moved"]
    )
    moved = envbuild_json("lock", "tiny", "--upgrade", **on(later))["moved"]
    pin = tomllib.loads((project / "images/tiny/lock.toml").read_text())["payload"]
    assert f"{pin['version']}+{pin['sha256'][:8]}" in next(
        line for line in moved if line.startswith("envbuild")
    )
    assert b"A later release" in (project / "images/tiny/files.tar").read_bytes()
    envbuild("lock", "tiny", "--check")  # A colleague who has not upgraded


@pytest.mark.parametrize("damage", [None, b"", b"not a tar", "edit"])
def test_a_lost_payload_is_named_with_the_way_out(project, later, damage):
    envbuild("lock", "cpu", "-P", "envbuild", **on(later))
    archive = project / "images/cpu/files.tar"
    whole = archive.read_bytes()
    archive.unlink()
    if damage is not None:
        archive.write_bytes(
            whole.replace(b"A later release", b"Another release") if damage == "edit" else damage
        )
    before = contents(project)
    said = envbuild("lock", "cpu", status=1).stderr
    assert "images/cpu/files.tar is missing or has changed" in said
    assert "envbuild lock cpu --upgrade-package envbuild" in said
    assert contents(project) == before

    archive.unlink(missing_ok=True)
    envbuild("lock", "cpu", **on(later))  # The release that was pinned still has it.
    assert archive.read_bytes() == whole
    archive.unlink()
    assert len(envbuild_json("lock", "cpu", "--upgrade-package", "envbuild")["moved"]) == 1
    envbuild("lock", "cpu", "--check")


@pytest.mark.parametrize(
    "command", ["make", "smoke", pytest.param("smoke --runner=docker", marks=pytest.mark.engine)]
)
def test_the_running_release_judges(tiny, project, later, command, request):
    if "docker" in command:
        request.getfixturevalue("engine")
    envbuild("lock", "tiny")
    now = report(command)
    assert not any("Newer guards" in finding["cause"] for finding in now["findings"])
    before = contents(project)

    suite = later / "payload/smoke/report.py"
    append(suite, SIGNED_SUMMARY)
    append(later / "compat/data/rules.toml", RULE)
    then = report(command, later)
    assert then["image"] == now["image"]
    assert then["summary"].startswith(SIGNATURE)
    assert {check["id"]: check["status"] for check in then["checks"]}["rules.tiny-tool-is-broken"] == "failed"
    fixes = {finding["cause"].partition(":")[0]: finding["fix"] for finding in then["findings"]}
    assert "envbuild lock tiny --upgrade-package tiny-tool" in fixes["tiny-tool 1.0"]
    assert "envbuild lock tiny --upgrade-package envbuild" in fixes["Newer guards exist"]
    assert contents(project) == before
