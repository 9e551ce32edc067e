"""Repairs of packages that no rule knows."""

import signal
import subprocess
import time
from datetime import date, timedelta
from pathlib import Path

import pytest

import envbuild
from envbuild.base.errors import EnvbuildError
from support import cli
from support.released import append
from support.sources import Repository, package, write_profile

LAZY = """import importlib
__all__ = ["Trainer", "Plots"]
def __getattr__(name):
    if name not in __all__:
        raise AttributeError(name)
    try:
        return getattr(importlib.import_module("._" + name.lower(), __name__), name)
    except Exception as error:
        raise RuntimeError("Failed to import it. Look up to see its traceback.") from error
"""


def moves(result):
    return {repair.package: (repair.before, repair.after) for repair in result.repairs}


def test_a_dependency_goes_back_to_its_newest_release_that_works(drifted):
    drifted.write("asker==1.0")
    unproven = cli.envbuild("lock", "p").stdout
    assert "not yet proven" in unproven

    result = cli.envbuild_json("lock", "p", "--prove")
    (repair,) = result["repairs"]
    assert (repair["package"], repair["from"], repair["to"]) == ("provider", "12.0", "6.0")
    assert "cannot import name 'OLD' from 'provider'" in repair["cause"]
    assert result["proven"]

    text = drifted.lock.read_text()
    again = cli.envbuild("lock", "p", "--prove").stdout
    assert (drifted.lock.read_text(), "Repaired" in again, "not yet" in again) == (text, False, False)
    assert "provider 12.0 -> 6.0, because" in cli.envbuild("lock", "p", "--verbose").stdout
    drifted.lock.unlink()
    envbuild.lock_profile("p", prove=True)
    assert drifted.lock.read_text() == text


def test_a_repair_lasts_as_long_as_its_reason(drifted):
    drifted.release("other", "1.0", "2022-01-01")
    drifted.prove("asker")
    drifted.write("asker", "other")
    assert moves(envbuild.lock_profile("p")) == {"provider": ("12.0", "6.0")}
    assert moves(envbuild.lock_profile("p", upgrade=True)) == {"provider": ("12.0", "6.0")}

    drifted.release("asker", "2.0", "2025-02-01", "from provider import NEW", ["provider"])
    upgraded = envbuild.lock_profile("p", upgrade_packages=["asker"])
    assert (upgraded.packages["provider"], upgraded.repairs) == ("12.0", ())


def test_a_new_pin_overrules_a_repair(drifted):
    drifted.prove("asker")
    drifted.write("asker", "provider==9.0")
    result = envbuild.lock_profile("p")
    assert (result.packages["provider"], result.repairs, result.proven) == ("9.0", (), False)


def test_a_lazy_name_moves_the_package_that_asks_when_the_other_is_pinned(drifted):
    for version, day, name in (
        ("1", "2022-05-01", "OLD"),
        ("2", "2023-05-01", "OLD"),
        ("3", "2024-05-01", "NEW"),
    ):
        parts = {
            "lazy/_trainer.py": f"from provider import {name} as Trainer",
            "lazy/_plots.py": "import absent",
        }
        drifted.release("lazy", version, day, LAZY, ["provider"], parts)
    assert moves(drifted.prove("lazy", "provider==2.0")) == {"lazy": ("3", "2")}


def test_a_main_submodule_must_import_and_an_optional_one_need_not(world):
    world.release("kernels", "0.0", "2026-01-01")
    for version, day, code in (("1", "2026-02-01", "x = 1"), ("2", "2026-06-01", "import kernels.attention")):
        parts = {"fast/ops/__init__.py": code, "fast/plots/__init__.py": "import absent"}
        world.release("fast", version, day, "", ["kernels"], parts)
    assert moves(world.prove("fast")) == {"fast": ("2", "1")}


def test_a_required_package_that_is_only_a_placeholder(world):
    world.release("kernels", "0.0", "2026-01-01", None)
    world.release("fast", "1", "2026-02-01")
    world.release(
        "fast", "2", "2026-06-01", "import importlib.util as u; u.find_spec('kernels')", ["kernels"]
    )
    assert moves(world.prove("fast")) == {"fast": ("2", "1")}


def test_a_namespace_package_on_an_index_with_no_days(world):
    for version in range(1, 9):
        code = "raise TypeError('Descriptors cannot be created')" if version > 3 else ""
        world.release("wire", str(version), None, None, files={"corp/wire/__init__.py": code})
    assert moves(world.prove("wire")) == {"wire": ("8", "3")}


def test_one_move_may_call_for_another(drifted):
    drifted.release("user", "1.0", "2023-01-15", "import provider", ["provider"])
    drifted.release("user", "2.0", "2024-06-01", "from provider import NEW", ["provider"])
    expected = {"provider": ("12.0", "6.0"), "user": ("2.0", "1.0")}
    assert moves(drifted.prove("asker==1.0", "user")) == expected


def test_a_move_that_leaves_the_named_packages_alone_comes_first(world):
    world.release("hub", "1", "2023-01-01")
    world.release("hub", "2", "2024-01-01", "NEW = 1")
    world.release("models", "1", "2023-02-01", "", ["hub"])
    world.release("models", "2", "2023-03-01", "", ["hub<2"])
    world.release("models", "3", "2024-03-01", "", ["hub"])
    world.release("helper", "1", "2023-02-01", "", ["hub"])
    world.release("helper", "2", "2024-02-01", "from hub import NEW", ["hub"])
    world.release("helper", "3", "2024-03-01", "from hub import NEW", ["hub>=2"])
    result = world.prove("models<3", "helper")
    assert (moves(result), result.packages["models"]) == ({"helper": ("2", "1")}, "2")


def test_a_crash_is_mended_too(world):
    world.release("native", "1.0", "2026-01-01")
    world.release("native", "2.0", "2026-06-01", "import os; os.abort()")
    assert moves(world.prove("native")) == {"native": ("2.0", "1.0")}


def test_an_undeclared_dependency_is_added(world):
    world.release("left-out", "1.0", "2021-01-01")
    world.release("forgetful", "1.0", "2022-01-01", "import left_out")
    assert moves(world.prove("forgetful")) == {"left-out": ("", "1.0")}
    world.release("other", "1.0", "2022-01-01")
    world.write("forgetful", "other")
    assert "left-out" in envbuild.lock_profile("p").packages
    world.write("other")
    assert "left-out" not in envbuild.lock_profile("p").packages


def test_an_added_package_is_of_a_release_that_has_the_module(world):
    for version, day in (("80", "2022-01-01"), ("81", "2025-01-01"), ("82", "2026-01-01")):
        world.release("setuptools", version, day, files={"pkg_resources.py": ""} if version < "82" else {})
    world.release("old", "1.0", "2023-01-01", "import pkg_resources")
    assert moves(world.prove("old")) == {"setuptools": ("", "81")}


def test_a_name_that_was_registered_later_is_not_added(world):
    world.release("squatted", "1.0", "2025-01-01")
    world.release("forgetful", "1.0", "2022-01-01", "import squatted")
    with pytest.raises(EnvbuildError, match="Add the package that has squatted"):
        world.prove("forgetful")


def test_pins_never_move_and_the_one_to_relax_is_named(drifted):
    with pytest.raises(EnvbuildError) as raised:
        drifted.prove("asker==1.0", more='constraints = ["provider>=9"]')
    assert "cannot import name 'OLD'" in raised.value.cause
    assert raised.value.fix == "Relax provider>=9 in the profile. The import passes with provider==6.0."
    assert envbuild.lock_profile("p").packages["provider"] == "12.0"


def test_nothing_goes_years_back(world):
    world.release("stable", "1.0", "2015-01-01")
    world.release("eager", "1.0", "2015-02-01")
    for version, day in (("2.0", "2019-01-01"), ("3.0", "2026-01-01")):
        world.release("eager", version, day, "from stable import never", ["stable"])
    with pytest.raises(EnvbuildError, match="add that to constraints"):
        world.prove("eager")
    assert world.prove("eager", more='constraints = ["eager==1.0"]').proven


def test_the_lack_of_a_gpu_moves_nothing(world):
    world.release("on-gpu", "1.0", "2026-01-01")
    world.release(
        "on-gpu", "2.0", "2026-02-01", "raise RuntimeError('Found no NVIDIA driver on your system')"
    )
    with pytest.raises(EnvbuildError, match="It needs a GPU"):
        world.prove("on-gpu")
    result = world.prove("on-gpu", more='[hardware]\ngpu = "T4"')
    assert (result.packages["on-gpu"], result.repairs) == ("2.0", ())


def test_the_systems_libraries_and_programs_are_added(world):
    code = """import ctypes, ctypes.util, subprocess
ctypes.CDLL("libyaml-0.so.2")
if not ctypes.util.find_library("ogg"):
    raise OSError("the sound library is not there")
try:
    subprocess.run(["tree", "--version"])
except OSError:
    raise ImportError("Bad executable") from None
"""
    world.release("needy", "1.0", "2026-01-01", code)
    assert list(moves(world.prove("needy"))) == ["libyaml-0-2", "libogg0", "tree"]
    assert envbuild.run("p", ["python", "-c", "import needy"], locked=True) == 0
    world.release("other", "1.0", "2022-01-01")
    world.write("other")
    envbuild.lock_profile("p")
    assert "libogg0" not in world.lock.read_text()


def test_a_part_of_python_is_added_although_a_fallback_hides_its_lack(world):
    world.release("dialogs", "1.0", "2026-01-01", "try: import tkinter\nexcept ImportError: import Tkinter")
    (repair,) = world.prove("dialogs").repairs
    assert (repair.package, "No module named 'tkinter'" in repair.cause) == ("python3-tk", True)


def test_a_dependency_that_only_the_audit_doubts_is_mended(world, tmp_path):
    library, module = tmp_path / "libyaml-0.so.2", tmp_path / "_parser.so"
    compile_c = ["gcc", "-shared", "-fPIC", "-xc", "/dev/null", "-xnone", "-Wl,--no-as-needed", "-o"]
    subprocess.run([*compile_c, library, f"-Wl,-soname={library.name}"], check=True)
    subprocess.run([*compile_c, module, library], check=True)
    code = "import ctypes; ctypes.CDLL(__path__[0] + '/_parser.so')"
    world.release("native", "1.0", "2026-01-01", code, files={"native/_parser.so": module.read_bytes()})
    world.release("late", "1.0", "2026-01-01", "def load():\n    import native", ["native"])
    assert list(moves(world.prove("late"))) == ["libyaml-0-2"]


def test_torch_moves_for_a_binary_whose_import_hides_that_it_does_not_load(world, tmp_path):
    runtime, module = tmp_path / "libcudart.so.12", tmp_path / "_C.so"
    compile_c = ["gcc", "-shared", "-fPIC", "-xc", "/dev/null", "-xnone", "-Wl,--no-as-needed", "-o"]
    subprocess.run([*compile_c, runtime, f"-Wl,-soname={runtime.name}"], check=True)
    subprocess.run([*compile_c, module, runtime], check=True)
    code = "class cuda:\n    is_initialized = bool"
    world.release(
        "torch", "2.10.0", "2026-01-01", code, files={f"torch/{runtime.name}": runtime.read_bytes()}
    )
    world.release("torch", "2.11.0", "2026-04-01", code)
    world.release("fast", "1", "2026-02-01", "", ["torch"], {"fast/_C.so": module.read_bytes()})
    result = world.prove("fast", more='[hardware]\ngpu = "A100"')
    assert moves(result) == {"torch": ("2.11.0", "2.10.0")}
    assert "fast/_C.so needs libcudart.so.12" in result.repairs[0].cause


def test_a_class_that_the_description_names_gets_its_undeclared_dependency(world):
    for name in ("colours", "absent"):
        world.release(name, "1", "2020-01-01")
    parts = {"lazy/_trainer.py": "import colours as Trainer", "lazy/_plots.py": "import absent as Plots"}
    world.release("lazy", "1", "2022-01-01", LAZY, files=parts, about="Use Trainer.")
    assert moves(world.prove("lazy")) == {"colours": ("", "1")}


def test_the_imports_of_the_users_code_count(drifted):
    Path("train.py").write_text("import os, helper\nfrom provider import OLD\nimport not_locked\n")
    Path("helper.py").write_text("from provider import NEVER\n")
    drifted.write("provider", more='imports = [".."]')
    done = cli.envbuild("lock", "p", "--prove")
    assert "provider 12.0 -> 6.0, because `from provider import OLD`" in done.stdout
    assert "In your code, `from provider import NEVER` fails" in done.stderr
    assert "no locked package has: not_locked." in done.stderr


def test_of_what_only_the_users_code_asks_for_torchs_companions_are_added(world):
    world.release("torchvision", "0.20", "2024-01-01")
    world.release("plots", "1.0", "2024-01-01")
    world.release("other", "1.0", "2024-01-01")
    Path("train.py").write_text("import torchvision, plots\n")
    assert moves(world.prove("other", more='imports = [".."]')) == {"torchvision": ("", "0.20")}


def test_make_gives_a_failed_import_one_cause(drifted):
    drifted.write("asker==1.0", "provider==9.0")
    findings = cli.envbuild_json("make", "p", status=1)["findings"]
    (finding,) = [each for each in findings if "OLD" in each["cause"]]
    assert finding["fix"].startswith("Relax provider==9.0")


def test_old_code_gets_the_releases_of_its_own_time(world, project):
    for year in range(2019, 2027):
        world.release("client", str(year), f"{year}-01-01", "OLD = 1" if year < 2022 else "")
    repository = Repository(project)
    repository.commit({"train.py": "from client import OLD\n"})
    assert moves(world.prove("client", more='imports = ["../train.py"]')) == {}
    repository.commit({"old.py": "from client import OLD\nimport client\n"}, "2020-06-01")
    assert moves(world.prove("client", more='imports = ["../old.py"]')) == {"client": ("2026", "2021")}


@pytest.mark.parametrize(("ref", "version"), [("", "2"), ("@main", "2"), ("@tag", "4")])
def test_a_git_line_that_follows_a_branch_goes_back(tiny, project, tmp_path, ref, version):
    repository = Repository(tmp_path / "adapters")
    today = date.today()
    for number in (1, 2, 3, 4):
        files = package("adapters-from-git", str(number), "OLD = 1" if number < 3 else "")
        repository.commit(files, today - timedelta(30 * (4 - number)))
    repository.git("tag", "tag")
    Path("train.py").write_text("from adapters_from_git import OLD\n")
    write_profile(project, f"adapters-from-git @ git+{repository.url}{ref}", more='imports = ["../train.py"]')
    assert envbuild.lock_profile("tiny", prove=True).packages["adapters-from-git"] == version
    append(project / "profiles/tiny.toml", '\nconstraints = ["other<2"]')
    again = envbuild.lock_profile("tiny")
    assert (again.packages["adapters-from-git"], len(again.repairs)) == (version, version == "2")


def test_a_module_under_imports_must_import(drifted):
    with pytest.raises(EnvbuildError, match=r"`import provider\.nowhere` fails"):
        drifted.prove("provider==6.0", more='imports = ["provider.nowhere"]')


def test_make_repairs_unless_locked(drifted):
    def imports(*options):
        result = cli.envbuild_json("make", "p", *options, status=1)  # It has no torch.
        return next(check["status"] for check in result["checks"] if check["id"] == "packages.import")

    drifted.write("asker==1.0")
    envbuild.lock_profile("p")
    before = drifted.lock.read_text()
    assert (imports("--locked"), drifted.lock.read_text()) == ("failed", before)
    assert imports() == "passed"


def test_an_interrupted_repair_leaves_the_old_lock(drifted):
    drifted.release(
        "slow", "1.0", "2022-01-01", "import provider, time\ntime.sleep(600 * hasattr(provider, 'OLD'))"
    )
    drifted.write("provider")
    envbuild.lock_profile("p")
    before = {path: path.read_bytes() for path in Path("images").rglob("*") if path.is_file()}
    drifted.write("provider", "asker", "slow")
    with subprocess.Popen(
        [*cli.COMMAND, "lock", "p", "--prove"], stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("Trying provider" in line for line in process.stderr)
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert {path: path.read_bytes() for path in Path("images").rglob("*") if path.is_file()} == before
