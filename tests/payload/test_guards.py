"""The guards: how they attach, on stand-in packages, and what they fix, on real ones."""

import json
import os
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import pytest

from envbuild.image import payload
from payload.support import FAULTS, fake_package

SCENARIOS = Path(__file__).with_name("scenarios.py")
STATES = "import _envbuild_guards as g; print(*(s['id'] + '=' + s['state'] for s in g.status()))"
TRAINER = "class Trainer:\n    def _wrap_model(self, model): pass\n"


def run(python, *arguments, off="", **variables):
    environment = os.environ | {"ENVBUILD_GUARDS_OFF": off, "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([python, *arguments], env=environment | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def bare(tmp_path):
    """A Python with nothing but the guards, and its site-packages."""
    venv.create(tmp_path / "venv", symlinks=True)
    (site,) = (tmp_path / "venv").glob("lib/python*/site-packages")
    write(site, payload.guards())
    return tmp_path / "venv/bin/python", site


def fake_transformers(site, version, trainer=TRAINER):
    write(
        site, {"transformers/__init__.py": f"__version__ = {version!r}", "transformers/trainer.py": trainer}
    )


def test_start_up_loads_one_module(bare):
    python, site = bare
    code = "import sys; print(*sys.modules)"
    guarded = set(run(python, "-c", code).stdout.split())
    (site / "_envbuild_guards.pth").unlink()
    assert guarded - set(run(python, "-c", code).stdout.split()) == {"_envbuild_guards"}


@pytest.mark.parametrize(("has", "state"), [("get_cuda_lib_handle", "applied"), ("other", "not-needed")])
def test_an_early_bitsandbytes_is_shown_the_runtime_of_the_wheels(bare, has, state):
    python, site = bare
    runtime = "nvidia/cuda_runtime/lib/libcudart.so.12"
    source = f"{has} = determine_cuda_runtime_lib_path = lambda: None"
    write(site, {"bitsandbytes/__init__.py": "", "bitsandbytes/cuda_setup/main.py": source, runtime: ""})
    code = f"import bitsandbytes.cuda_setup.main as m; print(m.determine_cuda_runtime_lib_path()); {STATES}"
    found, states = run(python, "-c", code).stdout.splitlines()
    assert found == str(site / runtime if state == "applied" else None)
    assert f"cuda-runtime={state}" in states


def test_a_bitsandbytes_without_a_version_needs_no_guard(bare):
    python, site = bare
    fake_package(site, "bitsandbytes", "", "0.41.1")
    done = run(python, "-W", "error", "-c", f"import bitsandbytes; {STATES}")
    assert "cpu-4bit-gradients=not-needed" in done.stdout


def test_uv_pip_check_is_undisturbed(bare):
    python, site = bare
    fake_package(site, "one", "")
    assert "compatible" in run(sys.executable, "-m", "uv", "pip", "check", "--python", python).stderr


@pytest.mark.parametrize(
    ("version", "off", "state"),
    [
        ("4.57.6", "", "applied"),
        ("5.5.4", "hub-kernel", "applied"),
        ("5.6.0.dev0", "", "not-needed"),
        ("5.27.1", "", "not-needed"),
        ("4.57.6", "all", "off"),
        ("4.57.6", "hub-kernel, trainer-data-parallel", "off"),
    ],
)
def test_a_guard_applies_by_version_unless_it_is_off(bare, version, off, state):
    python, site = bare
    fake_transformers(site, version)
    code = "from transformers.trainer import Trainer; print(hasattr(Trainer._wrap_model, '__wrapped__'))\n"
    code += STATES
    in_a_subprocess = f"import subprocess, sys; sys.exit(subprocess.call([sys.executable, '-c', {code!r}]))"
    patched, *states = run(python, "-c", in_a_subprocess, off=off).stdout.split()
    assert f"trainer-data-parallel={state}" in states
    assert patched == str(state == "applied")


def test_a_guard_that_does_not_fit_warns_and_lets_the_import_through(bare):
    python, site = bare
    fake_transformers(site, "4.57.6", trainer="")
    done = run(python, "-c", f"import transformers.trainer; {STATES}")
    assert "trainer-data-parallel=failed" in done.stdout
    assert "does not fit" in done.stderr


def test_guarded_imports_behave_as_others_do(bare):
    python, site = bare
    fake_transformers(site, "4.57.6")
    code = """
        import importlib.util, inspect
        assert importlib.util.find_spec("bitsandbytes") is None
        assert importlib.util.find_spec("transformers.trainer").loader.get_source("transformers.trainer")
        import transformers.trainer as module
        assert module.__loader__ is module.__spec__.loader
        print(type(module.__loader__).__name__, inspect.signature(module.Trainer._wrap_model))
    """
    assert run(python, "-c", textwrap.dedent(code)).stdout == "SourceFileLoader (self, model)\n"


def scenario(python, name, folder, off=""):
    (folder / "suite").write_bytes(payload.suite())
    path = os.pathsep.join(map(str, [folder, folder / "suite", FAULTS]))
    return json.loads(run(python, SCENARIOS, name, folder, off=off, PYTHONPATH=path).stdout.splitlines()[-1])


@pytest.mark.stack
@pytest.mark.parametrize("stack", ["cpu_python", "t4_python"])
def test_an_evaluation_uses_the_fast_kernel_and_changes_nothing(request, stack, tmp_path):
    seen = scenario(request.getfixturevalue(stack), "evaluate_then_use", tmp_path)
    assert len(seen) > 8
    assert [name for name, holds in seen.items() if not holds] == []


@pytest.mark.stack
@pytest.mark.parametrize(("off", "asked"), [("", False), ("hub-kernel", True)])
def test_importing_bitsandbytes_asks_the_hub_for_nothing(cpu_python, tmp_path, off, asked):
    write(tmp_path, {"kernels.py": "asked = []\ndef get_kernel(*args, **kwargs): asked.append(args)"})
    assert scenario(cpu_python, "import_bitsandbytes", tmp_path, off) == {"asked": asked, "warned": asked}


@pytest.mark.stack
@pytest.mark.parametrize(
    ("stack", "off", "outcome"),
    [("t4_python", "", "trained"), ("t4_python", "all", "DataParallel"), ("cpu_python", "", "trained")],
)
def test_trainer_with_two_gpus_counted(request, tmp_path, stack, off, outcome):
    assert outcome in scenario(request.getfixturevalue(stack), "two_gpus_counted", tmp_path, off)
