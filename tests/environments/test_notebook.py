"""The example notebooks, in a real kernel whose packages are like Kaggle's or Colab's."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from html.parser import HTMLParser
from pathlib import Path

import nbclient
import nbformat
import pytest

import envbuild
from envbuild import notebook
from envbuild.reports import Check, Report

EXAMPLES = Path(__file__).parents[2] / "examples/notebooks"


@pytest.fixture
def kernel(project, tmp_path, monkeypatch):
    """The stack of `cpu` with nothing of envbuild's in it. Jupyter and envbuild come later on its path."""
    venv = tmp_path / "kernel"
    envbuild.install("cpu", venv, check=False)
    (site,) = venv.glob("lib/*/site-packages")
    for path in (venv / "etc", *site.glob("_envbuild*")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    (site / "tools.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    (spec := tmp_path / "jupyter/kernels/platform").mkdir(parents=True)
    argv = [str(venv / "bin/python"), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (spec / "kernel.json").write_text(json.dumps({"argv": argv, "display_name": "", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    yield site
    shutil.rmtree(venv)


def pip(site, command, *words):
    python = site.parents[2] / "bin/python"
    subprocess.run([sys.executable, "-m", "uv", "-qn", "pip", command, "-p", python, *words], check=True)


def execute(name, site):
    """All that the cells printed and showed. torch is imported first, and must end as it began."""

    def torch_files():
        return {
            path: path.stat().st_ino for path in site.glob("torch*/**/*") if path.suffix in (".py", ".so")
        }

    book, before = nbformat.read(EXAMPLES / name, 4), torch_files()
    book.cells.insert(0, nbformat.v4.new_code_cell("import torch"))
    nbclient.execute(book, kernel_name="platform", skip_cells_with_tag="setup", timeout=1200)
    assert torch_files() == before
    outputs = [output for cell in book.cells for output in cell.get("outputs", ())]
    text = "".join(output.get("text") or output.get("data", {}).get("text/html", "") for output in outputs)
    assert ">verified</td>" in text, text
    assert (losses := re.search(r"loss ([\d.]+) -> ([\d.]+)", text)), text
    assert float(losses[2]) < float(losses[1]) - 0.2
    return text


@pytest.mark.stack
def test_kaggle_gets_bitsandbytes_and_trains_in_two_processes(kernel):
    pip(kernel, "uninstall", "bitsandbytes")
    text = execute("kaggle-t4x2.ipynb", kernel)
    assert re.findall(r"^  (\S+) \S+ -> ", text, re.MULTILINE) == ["bitsandbytes"]
    assert "2 processes" in text
    assert sorted(path.name.split("-")[0] for path in Path("offline/wheels").iterdir()) == [
        "bitsandbytes",
        "uv",
    ]
    shutil.rmtree("offline")


@pytest.mark.stack
def test_colab_is_cured_of_the_silent_pair(kernel):
    pip(kernel, "uninstall", "kernels")
    pip(kernel, "install", "transformers==4.57.6", "peft==0.22.0")
    assert re.findall(r"^  (\S+) \S+ -> ", execute("colab.ipynb", kernel), re.MULTILINE) == ["peft"]


def test_a_report_is_a_table_in_which_text_stays_text():
    class Cells(HTMLParser):
        tags, texts = set(), []

        def handle_starttag(self, tag, attrs):
            self.tags.add(tag)

        def handle_data(self, data):
            self.texts.append(data)

    reason = "<script>alert(1)</script> & <b>"
    checks = (Check("a", "passed", "cpu"), Check("b", "failed", "cuda:1", reason))
    Cells().feed(envbuild.Result("<i>", report=Report(None, "failed", "One failed.", checks))._repr_html_())
    assert Cells.tags == {"table", "tr", "th", "td", "details", "summary"}
    assert Cells.texts.index(reason) < Cells.texts.index("passed")


def test_a_cell_can_install_and_run_in_a_venv(small, capsys):
    assert "venv" in notebook.install("small", "venv", check=False)._repr_html_()
    notebook.run("venv", ["printenv", "GREETING"])
    assert capsys.readouterr().out.endswith("héllo '$x'\n")
    with pytest.raises(envbuild.EnvbuildError, match="status 1"):
        notebook.run("venv", ["false"])
