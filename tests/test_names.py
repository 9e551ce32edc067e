"""The names that the manual shows."""

import importlib
import pkgutil
import re
from pathlib import Path

import envbuild

ROOT = Path(__file__).parents[1]


def test_no_module_hides_a_function_of_the_api():
    modules = {module.name for module in pkgutil.iter_modules(envbuild.__path__)}
    assert modules.isdisjoint(envbuild.__all__)
    assert all(callable(getattr(envbuild, name)) for name in envbuild.__all__)


def test_every_dotted_name_in_the_manual_exists():
    text = "".join(path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    names = set(re.findall(r"(?<![\w./-])envbuild(?:\.\w+)+", text))
    assert {"envbuild.reports.Report.parse", "envbuild.audit.audit", "envbuild.Progress"} <= names
    assert all(callable(pkgutil.resolve_name(name)) for name in names)


def test_the_front_ends_are_the_only_loose_modules_and_each_package_says_its_job():
    package = Path(envbuild.__file__).parent
    assert {path.stem for path in package.glob("*.py")} == {"__init__", "__main__", "notebook"}
    for module in pkgutil.iter_modules([str(package)], "envbuild."):
        assert not module.ispkg or importlib.import_module(module.name).__doc__, module.name
