"""Which releases a lock takes, and the reasons that it gives, over real uv and a made-up index."""

import json
import os
from contextlib import closing
from dataclasses import replace
from importlib import metadata

import pytest

from envbuild import lock_profile
from envbuild.base.errors import EnvbuildError, UnsatisfiableError
from envbuild.base.progress import SILENT
from envbuild.model import lock_file
from envbuild.model.repair import HELD, Repair
from envbuild.model.session import open_session
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve import python
from envbuild.resolve.sources import Sources
from envbuild.resolve.wheels import lock_wheels
from support.dated_index import DatedIndex
from support.wheels import pin

LINUX = "cp311-cp311-manylinux_2_17_x86_64"
GPU = '[hardware]\ngpu = "A100"'


@pytest.fixture
def index(project, tmp_path, monkeypatch):
    """The only source of packages. It stands for PyTorch's index too, of which it has no page."""
    (project / "profiles").mkdir()
    with closing(DatedIndex(tmp_path / "index")) as index:
        for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/simple")
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
        monkeypatch.setenv("ENVBUILD_TORCH_INDEX", f"{index.url}/whl")
        index.wheel("pip", "1.0", "2026-01")
        index.wheel("uv", metadata.version("uv"), "2026-01")
        yield index


@pytest.fixture
def built(index, monkeypatch):
    """The sdists that are asked for as wheels. The sandbox, which needs Debian's mirror, is left out."""
    labels = []

    def wheel(_, source, wheels):
        labels.append(source.label)
        return pin(index.folder / "inside" / source.label.replace(".tar.gz", "-py3-none-any.whl"))

    monkeypatch.setattr(Sources, "wheel", wheel)
    monkeypatch.setattr("envbuild.resolve.own_wheels.keep", lambda *_: None)
    return labels


@pytest.fixture
def runs(monkeypatch):
    """What uv was asked to resolve, apart from the installer."""
    asked, run_uv = [], python.run_uv

    def counted(arguments, **keywords):
        asked.extend([] if keywords["stdin"].startswith("uv==") else [keywords["stdin"]])
        return run_uv(arguments, **keywords)

    monkeypatch.setattr(python, "run_uv", counted)
    return asked


def lock(packages, more="", **options):
    with open("profiles/p.toml", "w") as profile:
        profile.write(f"packages = {json.dumps(packages.split())}\n{more}")
    return lock_profile("p", **options)


def versions(result, names):
    return " ".join(result.packages[name] for name in names.split())


def reasons(result):
    return {note.package: (note.rule, note.text) for note in result.notes if note.kind == "held-back"}


def refusal(*arguments):
    with pytest.raises(UnsatisfiableError) as error:
        lock(*arguments)
    return error.value


def test_an_sdist_beats_an_older_wheel_and_only_it_is_built(index, built, runs):
    index.wheel("fast", "0.3.dev5", "2020-09")
    index.wheel("fast", "0.3", "2020-10")
    index.sdist("fast", "0.9", "2026-01", "helper")
    index.sdist("fast", "1.0", "2026-03", "helper")
    index.wheel("fast", "1.0", "2026-03", tag="cp311-cp311-win_amd64")
    index.sdist("fast", "1.1", "2026-04", "helper>=9")
    index.sdist("fast", "1.2", "2026-05", yanked=True)
    index.sdist("fast", "2.0b1", "2026-06")
    index.wheel("helper", "1.0", "2026-01")
    assert versions(lock("fast"), "fast helper") == "1.0 1.0"
    assert built == ["fast-1.0.tar.gz"]
    assert versions(lock("fast==1.2"), "fast") == "1.2"
    assert versions(lock("fast>1.1", upgrade=True), "fast") == "2.0b1"


def test_the_next_lock_needs_one_run_and_sees_a_withdrawal(index, built, runs):
    index.sdist("fast", "1.0", "2026-01")
    index.sdist("fast", "2.0", "2026-02")
    lock("fast")
    runs.clear()
    assert (versions(lock("fast", upgrade=True), "fast"), len(runs)) == ("2.0", 1)
    index.files["fast"].pop()
    assert versions(lock("fast", upgrade=True), "fast") == "1.0"


@pytest.mark.server
def test_only_the_sandbox_runs_an_sdist_s_code(index, tmp_path):
    code = f"os.path.exists('/etc/envbuild') or open({str(tmp_path / 'ran')!r}, 'w')"
    index.wheel("fast", "0.1", "2020-01")
    index.sdist("fast", "1.0", "2026-01", "helper", static=False, code=code)
    index.wheel("helper", "1.0", "2026-01")
    assert versions(lock("fast"), "fast helper") == "1.0 1.0"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("tag", "day", "expected"),
    [
        ("cp313-cp313-manylinux_2_17_x86_64", "2026-06", "1.0"),
        ("cp311-cp311-manylinux_2_39_x86_64", "2026-06", "1.0"),
        ("cp311-cp311-win_amd64", None, "1.0"),
        (None, "2025-03", "1.0"),
        (None, "2026-06", "2.0"),
        ("cp311-cp311-win_amd64", "2028-01", "2.0"),
    ],
)
def test_a_recent_wheel_beats_compiling_what_others_get_as_a_wheel(index, built, tag, day, expected):
    index.wheel("array", "1.0", "2025-01", tag=LINUX)
    index.sdist("array", "2.0", day)
    if tag:
        index.wheel("array", "2.0", day, tag=tag)
    result = lock("array")
    assert versions(result, "array") == expected
    assert [rule for rule, _ in reasons(result).values()] == (["no-wheel"] if expected == "1.0" else [])
    assert versions(lock("array>1"), "array") == "2.0"


def hub_family(index):
    """As transformers 4.34 caps huggingface-hub through tokenizers, and later releases of peft need more."""
    index.wheel("hub", "0.17", "2023-09")
    index.wheel("hub", "1.0", "2026-01")
    index.wheel("models", "2.3", "2019-12")
    index.wheel("models", "4.33", "2023-09", "hub")
    index.wheel("models", "4.34", "2023-10", "hub<0.18")
    index.wheel("models", "5.0", "2026-01", "hub>=1")
    index.wheel("tuner", "0.5", "2023-08", "hub")
    index.wheel("tuner", "0.20", "2026-01", "hub>=1")


def test_open_packages_give_way_to_the_top_of_a_range(index):
    hub_family(index)
    index.wheel("a-first", "1.0", "2023-01", "hub")
    index.wheel("a-first", "2.0", "2026-01", "hub>=1")
    result = lock("a-first models<4.35 tuner")
    assert versions(result, "models tuner a-first") == "4.34 0.5 1.0"
    assert reasons(result)["models"] == ("profile", "The profile asks for <4.35.")
    assert reasons(result)["tuner"] == (
        "dependency",
        "tuner 0.20 needs hub>=1, but models 4.34 needs hub<0.18.",
    )
    assert lock("a-first models<4.35 tuner hub").notes[-2:] == result.notes[-2:]


def test_no_package_goes_years_back_to_dodge_a_pin(index):
    hub_family(index)
    index.wheel("hub", "1.1", "2026-03")
    index.wheel("old", "1.0", "2018-01")
    index.wheel("old", "2.0", "2022-01", "hub<1")
    index.wheel("old", "3.0", "2025-06", "hub<1")
    error = refusal("hub==1.0 old")
    assert "old would have to go years back, to 1.0" in error.cause
    assert "Change hub==1.0 to hub==0.17." in error.fix
    assert versions(lock("hub==0.17 old"), "old") == "3.0"


def test_with_no_pin_to_relax_the_fix_is_to_ask_for_the_old_release(index):
    index.wheel("base", "2.0", "2026-01")
    index.wheel("old", "1.0", "2018-01")
    index.wheel("old", "3.0", "2025-06", "base<1")
    assert 'add "old==1.0" to constraints' in refusal("old").fix
    assert versions(lock("old", 'constraints = ["old==1.0"]'), "old") == "1.0"


def test_old_pins_and_real_caps_allow_old_releases(index):
    hub_family(index)
    assert versions(lock("hub==0.17 tuner models"), "tuner models") == "0.5 4.34"
    index.wheel("app", "1.0", "2026-01", "models<3")
    result = lock("app models", upgrade=True)
    assert reasons(result) == {"models": ("dependency", "app 1.0 needs models<3.")}


def test_what_is_built_for_torch_follows_a_cap_on_it(index):
    for torch, vision, day in (("2.4.1", "0.19.1", "2024-09"), ("2.16.0", "0.29.0", "2027-01")):
        index.wheel("torch", torch, day)
        index.wheel("torchvision", vision, day, f"torch=={torch}")
    index.wheel("kernel", "1.0", "2024-10", "torch<2.5")
    assert versions(lock("torchvision kernel", GPU), "torchvision") == "0.19.1"


def test_an_index_that_refuses_unknown_names_does_no_harm(index, server, monkeypatch):
    server.login = "someone:else"
    monkeypatch.setenv("UV_INDEX", f"{server.url}/simple")
    monkeypatch.setenv("UV_INDEX_STRATEGY", "unsafe-best-match")
    hub_family(index)
    assert reasons(lock("hub<1")).keys() == {"hub"}


def test_a_trial_asks_at_once_for_what_a_rule_added(index, runs, project):
    for name, version in (("triton", "3.2"), ("triton", "3.6"), ("setuptools", "80")):
        index.wheel(name, version, "2026-01")
    index.wheel("app", "1.0", "2026-01", "triton<3.3")
    lock("app")
    index.wheel("app", "2.0", "2026-02", "triton>3.3")
    start = lock_file.read(project / "images/p/lock.toml")[0]
    with open_session("p", SILENT) as session, Fetcher(session.cache) as fetcher:
        runs.clear()
        assert "setuptools" in lock_wheels(session, fetcher, start, start, advice=False).packages
        assert len(runs) == 1
        moved = lock_wheels(session, fetcher, start, start, limits=["app==2.0"], advice=False)
    assert "setuptools" not in moved.packages


def test_a_rule_sends_nothing_years_back(index):
    hub_family(index)
    rule = '[[rules]]\nid = "mine"\nwhen = { models = ">=%s", hub = "*" }\ncause = "No."'
    assert "[mine]" in refusal("models hub", rule % "3").cause
    index.wheel("models", "4.57", "2025-10", "hub")
    assert reasons(lock("models hub", rule % "5")) == {"models": ("mine", "Held below 5. No.")}


def test_no_pre_release_dodges_a_conflict(index):
    index.wheel("base", "1.0", "2026-01")
    index.wheel("base", "2.0", "2026-02")
    index.wheel("ui", "3.0b1", "2026-01")
    index.wheel("ui", "3.0", "2026-02", "base<2")
    index.wheel("beta-only", "0.1b1", "2026-02")
    assert "to base==1.0" in refusal("base>=2 ui").fix
    assert versions(lock("base>=2 ui>=3.0b1 beta-only"), "ui beta-only") == "3.0b1 0.1b1"


def test_python_constraints_and_an_earlier_lock_are_reasons(index):
    index.wheel("array", "1.0", "2026-01")
    index.wheel("array", "2.0", "2026-02", requires_python=">=3.12")
    for name in ("plain", "capped"):
        index.wheel(name, "1.0", "2026-01")
    lock("plain")
    for name in ("plain", "capped"):
        index.wheel(name, "2.0", "2026-02")
    found = reasons(lock("array plain capped", 'constraints = ["capped<2"]'))
    assert {name: rule for name, (rule, _) in found.items()} == {
        "array": "python",
        "capped": "profile",
        "plain": "kept",
    }


def test_a_trial_costs_one_run_and_a_repair_is_a_reason(index, runs, project):
    hub_family(index)
    lock("models tuner")
    start = lock_file.read(project / "images/p/lock.toml")[0]
    with open_session("p", SILENT) as session, Fetcher(session.cache) as fetcher:
        runs.clear()
        trial = lock_wheels(session, fetcher, start, start, limits=["hub==0.17"], advice=False)
        assert (versions(trial, "models tuner"), trial.notes) == ("4.34 0.5", ())
        with pytest.raises(UnsatisfiableError):
            lock_wheels(session, fetcher, start, start, limits=["hub==0.17", "models==5.0"], advice=False)
        assert len(runs) == 2
        held = Repair("tuner", HELD, "<=0.5", "0.20", "0.5", "models==5.0", "No module named x.")
        repaired = lock_wheels(session, fetcher, replace(start, repairs=(held,)), start)
    assert reasons(repaired)["tuner"] == ("repair", "Later releases break models==5.0: No module named x.")


def test_a_pin_with_wheels_for_another_python(index):
    index.wheel("array", "1.0", "2022-01", tag="cp310-cp310-manylinux_2_17_x86_64")
    assert 'has for 3.10. Set python = "3.10"' in refusal("array==1.0").fix


def test_constraints_steer_torch_and_the_advice(index, runs):
    for version, day in (("2.4.1", "2024-09"), ("2.10.0", "2026-01"), ("2.16.0", "2026-12")):
        index.wheel("torch", version, day)
    for version, day in (("4.57.6", "2026-01"), ("5.27.1", "2026-12")):
        index.wheel("transformers", version, day, "torch")
    pins = 'constraints = ["torch==2.4.1", "peft==0.22.0"]\n'
    assert versions(lock("torch transformers", pins + GPU), "torch transformers") == "2.4.1 4.57.6"
    assert len(runs) == 1
    error = refusal("transformers", 'constraints = ["torch==2.4.1", "transformers==5.27.1"]\n' + GPU)
    assert "Change transformers==5.27.1 to transformers==4.57.6." in error.fix


def test_a_label_that_names_the_build_on_pypi(index):
    index.wheel("torch", "2.10.0", "2026-01")
    with pytest.raises(EnvbuildError, match=r"is that CUDA 12\.8 build\. Write torch==2\.10\.0, without"):
        lock("torch==2.10.0+cu128", GPU)
    assert versions(lock("torch==2.10.0", GPU), "torch") == "2.10.0"


@pytest.fixture
def real_index(project, server, monkeypatch):
    """Returns the sources that would be built, each of which ends the lock."""
    (project / "profiles").mkdir()
    monkeypatch.setenv("ENVBUILD_TORCH_INDEX", server.url)

    def wheel(_, source, wheels):
        raise EnvbuildError(f"Would build {source.label}.")

    monkeypatch.setattr(Sources, "wheel", wheel)


@pytest.mark.server
@pytest.mark.parametrize(
    "packages",
    [
        "transformers<4.35 peft accelerate",
        "transformers>=4.31,<4.35 gradio>=3.38,<4 peft>=0.7 accelerate>=0.21 datasets>=2.14.3",
    ],
)
def test_an_old_range_of_transformers_gets_its_top_and_builds_nothing(real_index, packages):
    result = lock(packages, GPU)
    assert result.packages["transformers"] == "4.34.1"
    assert result.packages.get("gradio", "3.50.2") == "3.50.2"
    assert result.packages["accelerate"].startswith(("0.2", "0.3"))
    assert {"transformers", "peft", "accelerate"} <= reasons(result).keys()


@pytest.mark.server
def test_deepspeed_is_a_recent_sdist(real_index):
    with pytest.raises(EnvbuildError, match=r"Would build deepspeed-(0\.[2-9]\d|[1-9])"):
        lock("deepspeed", GPU)
