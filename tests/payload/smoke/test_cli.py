"""The suite's command line, specs, packages and scripts. None of this needs torch."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from payload.support import fake_package

PYTHON = sys.executable


@pytest.fixture
def site(tmp_path):
    """Stand-ins that import, and hide any real stack."""
    folder = tmp_path / "site"
    torch = "__version__ = '2.4.1'\nclass cuda:\n    is_initialized = staticmethod(bool)\n"
    fake_package(folder, "torch", torch + "set_num_threads = get_num_threads = manual_seed = int\n", "2.4.1")
    return folder


def script(folder, name, source):
    (folder / name).write_text(source)
    return name


@pytest.mark.parametrize(
    ("arguments", "spec", "says"),
    [
        (["--only", "kernal.*"], {}, "'kernel.*'"),
        (["--timeout", "0"], {}, "positive"),
        (["--timeout", "nan"], {}, "positive"),
        (["--spec", "absent.json"], {}, "absent.json"),
        ([], {"format": 2}, '"format": 1'),
        ([], {"hardware": {"count": "two"}}, "count"),
        ([], {"packages": {"torch": 2}}, "packages"),
        ([], {"scripts": "check.py"}, "scripts"),
    ],
)
def test_a_wrong_call_exits_2(suite, arguments, spec, says):
    done = suite.run(PYTHON, *arguments, **spec)
    assert done.status == 2
    assert says in done.stderr
    assert "Traceback" not in done.stderr


def test_a_partial_run_is_never_verified(suite, site):
    done = suite.run(PYTHON, only=["import.torch", "hardware.*"], path=[site])
    assert done.ids("passed") == done.ids() == {"import.torch", "hardware.match"}
    assert (done.report["verdict"], done.status) == ("built", 0)
    assert suite.run(PYTHON, "--require-hardware", only=["import.torch"], path=[site]).status == 1


@pytest.mark.parametrize("hardware", [{"cpu_vendor": "NoSuchVendor"}, {"cpu_flags": ["no_such_flag"]}])
def test_another_cpu_is_not_the_profiles_hardware(suite, hardware):
    done = suite.run(PYTHON, only=["hardware.match"], hardware=hardware)
    assert done.ids("not-run") == {"hardware.match"}
    assert "such" in done.report["summary"].lower()
    assert done.report["hardware"]["matches"] is False


@pytest.mark.parametrize("name", ["torch", "bitsandbytes", "transformers", "accelerate", "peft"])
@pytest.mark.parametrize("source", ["raise ImportError('broken')", "import os; os.abort()"])
def test_a_package_that_does_not_import_fails(suite, site, tmp_path, name, source):
    fake_package(tmp_path / "broken", name, source)
    done = suite.run(PYTHON, only=[f"import.{name}", "devices.ddp-trainer"], path=[tmp_path / "broken", site],
                     packages=dict.fromkeys(["transformers", "accelerate", "peft"], "1.0"))  # fmt: skip
    assert set(done.failures) == {f"import.{name}"}
    assert done.check("devices.ddp-trainer")["reason"] == f"{name} does not import"
    assert done.report["findings"][0]["blames"] == [name]
    assert (done.report["verdict"], done.status) == ("failed", 1)


@pytest.mark.parametrize(
    ("spec", "missing"),
    [
        ({"packages": {"torch": "2.4.1", "Not_Here": "1"}}, ["not-here"]),
        ({"packages": {"torch": "2.5.0", "not-here": "1"}}, []),
        ({"packages": {"torch": "2.5.0", "not-here": "1"}, "requires": ["not-here"]}, ["not-here"]),
        ({"packages": {"torch": "2.4.1", "pip": "1"}}, []),
    ],
    ids=["same stack", "dependency of another release", "named by the profile", "installer"],
)
def test_a_missing_locked_package(suite, site, spec, missing):
    done = suite.run(PYTHON, only=["packages.installed"], path=[site], **spec)
    errors = [finding["blames"] for finding in done.report["findings"] if finding["severity"] == "error"]
    assert errors == [missing] * bool(missing)
    assert done.status == len(missing)


def test_other_versions_are_reported(suite, site):
    done = suite.run(PYTHON, only=["packages.*"], path=[site], packages={"torch": "2.5.0"})
    assert done.status == 0
    assert done.report["packages"]["torch"] == "2.4.1"
    assert any("torch 2.4.1 (locked: 2.5.0)" in finding["cause"] for finding in done.report["findings"])


def test_what_a_profile_adds_must_import(suite, site):
    fake_package(site, "my-extra", "import my_helper", requires=["my-helper>=1"])
    fake_package(site, "my-helper", "raise OSError('libfoo.so is missing')")
    packages = {"my-extra": "1.0", "my-helper": "1.0"}
    done = suite.run(PYTHON, only=["packages.*"], path=[site], packages=packages)
    assert done.failures == {"packages.import": "import my_extra: OSError: libfoo.so is missing"}


def test_a_locked_triton_must_import_without_a_gpu(suite, site):
    fake_package(site, "triton", "import no_such_module")
    fake_package(site, "compiler-user", "", requires=["triton"])
    done = suite.run(PYTHON, only=["packages.import"], path=[site], packages={"triton": "1.0"})
    assert done.report["findings"][0]["blames"] == ["triton"]
    assert suite.run(PYTHON, only=["packages.import"], path=[site], packages={"torch": "2.4.1"}).status == 0


def test_a_profiles_scripts_are_checks(suite, tmp_path):
    scripts = [
        script(tmp_path, "crash.py", "import os; os.abort()"),
        script(tmp_path, "hang.py", "import time; time.sleep(3600)"),
        script(tmp_path, "bad.py", "print('noise'); assert 1 > 2, 'too small'"),
        script(
            tmp_path, "good.py", "import os; open('x', 'w'); assert os.environ['ENVBUILD_DEVICE'] == 'cpu'"
        ),
        "absent.py",
    ]
    done = suite.run(PYTHON, "--timeout=3", only=["script.*"], scripts=scripts)
    assert done.ids("passed") == {"script.good"}
    assert done.failures.keys() == {"script.crash", "script.hang", "script.bad", "script.absent"}
    assert done.failures["script.bad"].endswith("AssertionError: too small")
    assert done.report["findings"][0]["blames"] == ["user-code"]
    assert list(suite.cwd.iterdir()) == []


def test_without_json_it_prints_a_table_and_a_verdict(suite, site, tmp_path):
    scripts = [script(tmp_path, "bad.py", "raise SystemExit('no good')")]
    done = suite.run(PYTHON, only=["script.*", "import.torch"], scripts=scripts, path=[site], as_json=False)
    assert ["cpu", "script", "-", "1", "-"] in [line.split() for line in done.stdout.splitlines()]
    assert "no good" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("test failed. ")
    assert "1 passed and 1 failed on the CPU" in done.stdout


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("check", ["import.torch", "script.slow"])
def test_nothing_outlives_the_suite(suite, tmp_path, number, check):
    mark = tmp_path / "pid"
    source = f"import os, time; os.symlink(str(os.getpid()), {str(mark)!r}); time.sleep(3600)"
    fake_package(tmp_path / "slow", "torch", source)
    command = suite.command(PYTHON, only=[check], scripts=[script(tmp_path, "slow.py", source)])
    with subprocess.Popen(command, env=suite.environment(path=[tmp_path / "slow"])) as process:
        try:
            wait_for(mark.is_symlink)
        finally:
            process.send_signal(number)
    wait_for(lambda: not is_running(os.readlink(mark)))
    if number == signal.SIGTERM:
        assert process.returncode == 130
        assert list(suite.temporary.iterdir()) == []
