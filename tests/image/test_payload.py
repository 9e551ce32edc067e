import ast
import io
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from envbuild.image import payload


def test_the_suite_is_the_same_bytes_from_any_copy_of_the_sources(tmp_path):
    copy = tmp_path / "envbuild"
    shutil.copytree(Path(payload.__file__).parents[1], copy, copy_function=shutil.copyfile)
    (copy / "payload/smoke" / "cli.py").chmod(0o600)
    (copy / "payload/smoke" / "notes.txt").write_text("not a source")
    code = "import sys; from envbuild.image import payload; sys.stdout.buffer.write(payload.suite())"
    command = [sys.executable, "-c", code]
    assert (
        subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"TZ": "Asia/Tokyo"})
        == payload.suite()
    )


def test_the_suite_runs_as_a_command(tmp_path):
    command = tmp_path / "envbuild-smoke"
    command.write_bytes(payload.suite())
    command.chmod(0o755)
    path = {"PATH": str(Path(sys.executable).parent)}
    assert "--require-hardware" in subprocess.check_output([command, "--help"], env=path, text=True)


def test_payloads_are_python_39_and_never_import_envbuild():
    archive = zipfile.ZipFile(io.BytesIO(payload.suite()))
    for name, source in (
        {name: archive.read(name) for name in archive.namelist()} | payload.guards()
    ).items():
        for node in ast.walk(ast.parse(source, name, feature_version=(3, 9))):
            if isinstance(node, ast.ImportFrom) and not node.level:
                assert node.module.partition(".")[0] != "envbuild", name


def test_the_host_side_imports_nothing_heavy():
    code = "import sys, envbuild.reports, envbuild.image.payload as p; p.current_pin(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"torch", "rich", "envbuild.payload"}
