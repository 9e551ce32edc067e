"""What can be read from a source without running it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envbuild.model.profile.recipes import Recipe
from envbuild.resolve.sources.contents import Contents
from envbuild.resolve.sources.metadata import Metadata, recorded, reliable
from envbuild.resolve.sources.needs import Needs, declared, learned, needs_nvcc

OLD = "Metadata-Version: 2.1\nName: A_b\nVersion: 1.0\n"
NEW = OLD.replace("2.1", "2.4") + "Requires-Dist: c\n"
CONDITIONAL = "if sys.version_info < (3, 11): pass"
NAMES = st.from_regex(r"[a-z]{1,5}(-[a-z]{1,5})?", fullmatch=True)


def setup_py(text):
    return Contents({"setup.py": text}, {})


def test_requires_txt_gives_extras_and_markers():
    text = 'c>1\n\n[:python_version<"3.9"]\nd\n\n[Fast_IO]\ne\n\n[win:os_name=="nt" or os_name=="ce"]\nf\n'
    files = {"PKG-INFO": OLD, "src/A_b.egg-info/PKG-INFO": OLD, "src/A_b.egg-info/requires.txt": text}
    found = reliable(Contents(files, {}))
    assert found.provides_extra == ("fast-io", "win")
    assert found.requires_dist == (
        "c>1",
        'd; python_version < "3.9"',
        'e; extra == "fast-io"',
        'f; (os_name == "nt" or os_name == "ce") and extra == "win"',
    )


def test_what_may_differ_between_machines_is_not_reliable():
    assert recorded(Contents({"PKG-INFO": OLD}, {})) is None
    assert reliable(Contents({"PKG-INFO": NEW, "setup.py": CONDITIONAL}, {})).requires_dist == ("c",)
    dynamic = Contents({"PKG-INFO": f"{NEW}Dynamic: requires-dist\n", "setup.py": CONDITIONAL}, {})
    assert (reliable(dynamic), recorded(dynamic).requires_dist) == (None, ("c",))


def test_a_static_pyproject_is_enough():
    project = {"name": "A", "version": "1", "dependencies": ["b"], "optional-dependencies": {"x": ["c"]}}
    assert reliable(Contents({}, {"project": project})) == Metadata(
        "a", "1", "", ("b", 'c; extra == "x"'), ("x",)
    )
    assert reliable(Contents({}, {"project": {**project, "dynamic": ["dependencies"]}})) is None


@settings(derandomize=True, max_examples=40, database=None)
@given(NAMES, st.lists(NAMES, max_size=3), st.lists(NAMES, max_size=3), st.sampled_from(["", ">=3.9"]))
def test_metadata_reads_back(name, requires, extras, python):
    lines = (*requires, *(f'a>=1; extra == "{extra}"' for extra in extras))
    metadata = Metadata(name, "1.0+local", python, lines, tuple(extras))
    assert Metadata.parse(metadata.dumps()) == metadata


def test_only_what_setup_py_always_does_counts():
    optional = "try:\n    import torch\nexcept ImportError:\n    pass\nif cuda:\n    CUDAExtension()\n"
    contents = setup_py(f"import numpy.distutils\nfrom Cython.Build import cythonize\n{optional}")
    assert declared(contents, Recipe()).names == {"setuptools", "wheel", "numpy", "cython"}
    assert not needs_nvcc(contents, Recipe())
    always = setup_py("if __name__ == '__main__':\n    setup(ext_modules=[ext.CUDAExtension('a')])")
    assert needs_nvcc(always, Recipe()) and not needs_nvcc(always, Recipe(nvcc=False))


@pytest.mark.parametrize(
    ("output", "needs"),
    [
        ("gcc: fatal error: cannot execute 'cc1plus': execvp: No such file", Needs(apt=("g++",))),
        ("error: command 'swig' failed: No such file or directory", Needs(apt=("swig",))),
        ("/bin/sh: 1: pkg-config: not found", Needs(apt=("pkg-config",))),
        ("a.c:1:10: fatal error: zlib.h: No such file or directory", Needs(apt=("zlib1g-dev",))),
        ("error in a setup command: use_2to3 is invalid.", Needs(("setuptools<58",))),
        ("ModuleNotFoundError: No module named 'einops'", Needs(("einops",))),
        ("ModuleNotFoundError: No module named 'utils'", Needs()),
    ],
)
def test_a_failure_shows_what_is_missing(output, needs):
    assert learned(Needs(), output, {"einops"}) == needs
