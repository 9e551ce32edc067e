"""The import check and the table of `nox -s projects`."""

import os
import subprocess
import sys

from projects import imports
from projects.__main__ import main
from projects.results import BUILT, LOCKED, REFUSED, Imports, Result, Results


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_the_check_sorts_what_a_project_imports(tmp_path):
    installed = {
        "crashes.py": "import os; os._exit(7)",
        "needs_gpu.py": "raise RuntimeError('Found no NVIDIA driver on your system.')",
        "needs_network.py": "import socket; socket.create_connection(('127.0.0.1', 9))",
        "needs_other.py": "import undeclared_one",
        "never_imported.py": "raise SystemExit",
        "shared/here.py": "",
        "sound.py": "present = 1",
    }
    source = {
        "train.py": "import json, crashes, needs_gpu, needs_network, needs_other, own, nowhere\n"
        "from sound import present, gone\n"
        "from shared import here, elsewhere\n"
        "if True:\n    import never_imported\n",
        "own/__init__.py": "from . import sound\nimport sound as other\n",
        "own/sound.py": "print 'Python 2'",
        "tests/helpers.py": "import never_imported",
        "third_party/copied.py": "import never_imported",
    }
    tree = write(tmp_path / "tree", source)
    env = os.environ | {"PYTHONPATH": str(write(tmp_path / "site", installed))}

    def run_python(arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=env, text=True)

    found = imports.check(tree, tmp_path / "check", run_python)

    assert found.passed == 3
    assert list(found.failed) == ["import crashes", "import needs_other", "from sound import gone"]
    assert "ended with status 7" in found.failed["import crashes"]
    assert "No module named 'undeclared_one'" in found.failed["import needs_other"]
    assert list(found.excused) == ["import needs_gpu", "import needs_network"]
    assert found.not_installed == ["nowhere", "shared"]


def test_the_table_counts_projects_out_of_reach_apart(tmp_path, capsys):
    listing = "name\tpath\tout_of_reach\nnear\tneeds.txt\nfar\tneeds.txt\ta private wheel\n"
    write(tmp_path, {"projects.tsv": listing, "near/needs.txt": "", "far/needs.txt": ""})
    results = Results(tmp_path / ".results")
    repair = {"package": "old", "from": "2.4", "to": "1.26", "cause": "an old wheel"}
    results.write("near", "uv", Result(BUILT, imports=Imports(3, {"import a": "error"})))
    results.write(
        "near", "envbuild", Result(BUILT, repairs=[repair], imports=Imports(4, not_installed=["b"]))
    )
    results.write("near", "uv", Result(LOCKED, seconds={"lock": 0.5}), locks_only=True)
    results.write("near", "envbuild", Result(LOCKED, seconds={"lock": 0.75}), locks_only=True)
    results.write("far", "envbuild", Result(REFUSED, seconds={"init": 1, "lock": 2}))

    assert main([str(tmp_path), "--table"]) == 0

    printed = capsys.readouterr().out
    assert printed.splitlines()[2:6] == [
        "| near | built, 1 of 4 imports fail | works (1 not installed) | old 2.4 to 1.26 | 0.50 s | 0.75 s |",
        "| **Total** | 0 of 1 work | 1 of 1 work | 1 | 0.50 s | 0.75 s |",
        "| far | not run | refused at `lock` |  |  |  |",
        "| **Total of all** | 0 of 2 work, 1 not finished | 1 of 2 work | 1 | 0.50 s | 0.75 s |",
    ]
    assert "1.5 times as long" in printed
    assert "- far: a private wheel" in printed
