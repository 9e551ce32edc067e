"""Libraries, symbols and executable stacks."""

import json
import subprocess
import sys

import pytest

MODULE = "pkg/_fast.cpython-311-x86_64-linux-gnu.so"
USES = "int helper(void); int call(void) { return helper(); }"
HELPER = "int helper(void) { return 1; }"


def module_needing(root, helper, *flags, code=USES):
    root.library(MODULE, code, needs=[helper], flags=flags)
    root.wheel("pkg", files={"pkg/__init__.py": ""})


def test_the_rpath_of_the_interpreter_serves_what_it_imports(root):
    module_needing(root, root.library("/usr/own/libhelper.so.1", HELPER))
    assert not root.audit().ok
    flags = ["--disable-new-dtags", "-rpath=$ORIGIN/../own"]
    root.library("/usr/bin/python3.11", "int PyLong_FromLong;", flags=flags)
    assert root.audit().ok


def test_a_sound_image(root):
    module_needing(root, root.library("/usr/lib/libhelper.so.1", HELPER))
    result = root.audit()
    assert result.ok
    assert not result.findings
    assert [
        (check["id"], check["status"]) for check in json.loads(json.dumps(result.to_json()))["checks"]
    ] == [(f"audit.{name}", "passed") for name in ("libraries", "symbols", "executable-stack", "files")]


@pytest.mark.parametrize(
    ("helper", "flags", "found"),
    [
        ("vendored/libhelper.so", ["-rpath=$ORIGIN/../vendored"], True),
        ("vendored/libhelper.so", ["-rpath=${ORIGIN}/../vendored", "--disable-new-dtags"], True),
        ("vendored/libhelper.so", ["-rpath=$ORIGIN"], False),
        ("vendored/libhelper.so", [], False),
    ],
)
def test_search_agrees_with_the_real_loader(root, helper, flags, found):
    module_needing(root, root.library(helper, HELPER), *flags)
    real = subprocess.run([sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(root.path(MODULE))!r})"])
    assert root.audit().ok == (real.returncode == 0) == found


@pytest.mark.parametrize(
    ("flag", "inherited"), [("--disable-new-dtags", True), ("--enable-new-dtags", False)]
)
def test_only_rpath_is_inherited(root, flag, inherited):
    inner = root.library("vendored/libinner.so")
    module_needing(
        root, root.library("vendored/libhelper.so", HELPER, needs=[inner]), "-rpath=$ORIGIN/../vendored", flag
    )
    assert root.audit().ok == inherited


def test_library_path_and_linker_configuration(root):
    module_needing(root, root.library("/opt/more/libhelper.so", HELPER))
    finding = root.audit().findings[0]
    assert (finding.severity, finding.blames) == ("error", ("pkg", "system"))
    assert "libhelper.so" in finding.cause
    assert root.audit(library_path=["/nowhere", "/opt/more"]).ok
    root.path("/etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\ninclude ld.so.conf\n")
    root.path("/etc/ld.so.conf.d/more.conf").write_text("/opt/more # a comment\n")
    assert root.audit().ok


def test_nothing_of_the_host_counts(root, tmp_path, monkeypatch):
    outside = root.library("/libhelper.so", HELPER).rename(tmp_path / "libhelper.so")
    module_needing(root, outside, f"-rpath={tmp_path}:$ORIGIN{'/..' * 7}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    root.path("/usr/lib/libhelper.so").symlink_to(outside)
    root.path("/lib").symlink_to("lib")
    assert root.failed() == {"audit.libraries"}


def test_the_drivers_libraries_need_not_be_there(root):
    driver = root.library("/elsewhere/libcuda.so.1", "int cuInit;")
    module_needing(root, driver, code="extern int cuInit; int *call = &cuInit;")
    assert root.audit().findings == ()


def test_optional_parts_do_not_fail_it(root):
    absent = root.library("/elsewhere/libmpi.so")
    root.library("pkg/good.abi3.so")
    root.library("pkg/plugin.so", needs=[absent])
    root.library("nvidia/bootstrap_mpi.so", needs=[absent])
    root.wheel("nvidia", files={"nvidia/__init__.py": ""})
    root.wheel("pkg")
    assert root.audit().findings == ()

    root.library("pkg/_mpi.so", "int PyInit__mpi;", needs=[absent])
    root.wheel("pkg", files={"pkg/__init__.py": "try:\n    from . import _mpi\nexcept ImportError: pass"})
    assert (root.audit().ok, [finding.severity for finding in root.audit().findings]) == (True, ["warning"])
    root.wheel("pkg", files={"pkg/__init__.py": "from . import _mpi"})
    assert root.failed() == {"audit.libraries"}


@pytest.mark.parametrize(
    ("code", "is_fatal"),
    [
        ("try:\n    import pkg._C\nexcept ImportError:\n    slow = True", False),
        (
            "try:\n    found = glob('_C*.so')\n    ops.load_library(found[0])\nexcept OSError:\n    pass",
            False,
        ),
        ("try:\n    import pkg._C\nexcept ImportError as error:\n    raise OSError from error", True),
        ("try:\n    import torch._C\n    print('_C')\nexcept ImportError:\n    pass", True),
        ("def load():\n    import pkg._C", True),
    ],
)
def test_a_wheels_only_binary_may_fail_if_the_wheel_carries_on(root, code, is_fatal):
    root.library("pkg/_C.abi3.so", needs=[root.library("/elsewhere/libcudart.so.12")])
    root.wheel("pkg", files={"pkg/__init__.py": "", "pkg/loading.py": code})
    assert [finding.severity for finding in root.audit().findings] == ["error" if is_fatal else "warning"]


def test_symbols(root):
    code = (
        USES
        + "extern int PyLong_FromLong, maybe __attribute__((weak)); int *a = &PyLong_FromLong, *b = &maybe;"
    )
    module_needing(root, root.library("/usr/lib/libhelper.so", HELPER), code=code)
    assert root.audit().ok
    root.library("/opt/old/libhelper.so")
    assert root.failed(library_path=["/opt/old"]) == {"audit.symbols"}
    assert "symbol helper" in root.audit(library_path=["/opt/old"]).findings[0].cause


def test_the_glibc_floor(root):
    module_needing(root, root.library("/usr/lib/libc.so.6", HELPER, versions="GLIBC_2.38 { helper; };"))
    assert root.audit().ok
    banner = 'char *text = "stable release version 2.31.";'
    root.library("/usr/lib/libc.so.6", HELPER + banner, versions="GLIBC_2.31 { helper; };")
    assert root.failed() == {"audit.symbols"}
    assert "needs GLIBC_2.38, which glibc 2.31 lacks" in root.audit().findings[0].cause


@pytest.mark.parametrize(("glibc", "failed"), [("2.40", set()), ("2.41", {"audit.executable-stack"})])
def test_executable_stacks(root, glibc, failed):
    root.library("/usr/lib/libc.so.6", f'char *text = "stable release version {glibc}.";')
    module_needing(root, root.library("/usr/lib/libhelper.so", HELPER, flags=["-z,execstack"]))
    assert root.failed() == failed
    assert root.failed(preload=["libhelper.so"]) == set()


def test_a_preload_must_exist(root):
    assert "/usr/lib/libfast.so" in root.audit(preload=["/usr/lib/libfast.so"]).findings[0].cause


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:2000], "beyond its own end"),
        (lambda data: data[:18] + b"\x15\0" + data[20:], "built for"),
        (lambda data: b"", "not a 64-bit"),
    ],
)
def test_damaged_or_foreign_modules(root, damage, cause):
    path = root.library(MODULE)
    path.write_bytes(damage(path.read_bytes()))
    root.wheel("pkg")
    assert root.failed() == {"audit.libraries"}
    assert cause in root.audit().findings[0].cause
