"""Reading what releases require from real uv's log."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild.base.uv import run_uv
from envbuild.resolve import uv_output
from support.wheels import make_wheel

VERSIONS = ["0.9", "1.0", "1.0.post1", "1.2", "1.2.3", "1.2.3+cpu", "1.3", "2.0", "2.1"]
CLAUSES = [
    f"{op}{version}" for op in (">=", "<=", "==", "!=", "~=", "<", ">") for version in ("1.2.3", "2.0")
]
SPANS = st.lists(st.sampled_from([*CLAUSES, "==1.*", "!=1.2.*"]), max_size=3).map(",".join).map(SpecifierSet)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for version in VERSIONS:
        make_wheel(folder, "child", version)
    (folder / "constraints.txt").write_text("child!=0.9")
    return folder


@settings(max_examples=25)
@given(SPANS.filter(lambda span: not span.is_unsatisfiable()))
def test_a_need_allows_what_the_requirement_does_whatever_the_constraints(folder, span):
    make_wheel(folder, "parent", requires=[f"child{span}; sys_platform != 'none'"])
    options = ["--no-index", "--no-cache", "--no-config", "-f", folder, "-c", folder / "constraints.txt"]
    done = run_uv(["pip", "compile", "-", "--quiet", *options], stdin="parent", env=uv_output.LOGGING)
    (need,) = uv_output.Trail.read(done.stderr, {"child": 1}).needs["parent", "1.0"]
    assert need.name == "child"
    assert [each for each in VERSIONS if need.allows(Version(each))] == list(span.filter(VERSIONS))
    assert "DEBUG" not in uv_output.message(done.stderr)
