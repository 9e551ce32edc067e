"""The ELF reader, on damaged input."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from envbuild.audit.elf import Elf, Malformed
from envbuild.audit.fatbin import gpu_code


@pytest.fixture
def sample(root, container):
    helper = root.library("libhelper.so", "int helper;", versions="V1 { helper; };")
    code = "extern int helper; int *use = &helper;"
    path = root.library(
        "libsample.so",
        code,
        needs=[helper],
        versions="V2 { use; };",
        fatbin=container("sm_75"),
        flags=["-z,noseparate-code"],
    )
    return path, path.read_bytes()


@settings(derandomize=True, max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.integers(-1200, 1500), st.integers(0, 255)), max_size=12),
    st.none() | st.integers(0, 6000),
)
@example([], None)
def test_damage_is_reported_or_harmless(sample, edits, length):
    """The tables are at the two ends of the file. Any error but Malformed fails this."""
    path, original = sample
    data = bytearray(original)
    for offset, value in edits:
        data[offset] = value
    path.write_bytes(data[:length])
    facts = None
    with suppress(Malformed):
        elf = Elf(path)
        facts = elf.needed, elf.undefined, "use" in elf.defined, elf.versions_needed, len(gpu_code(elf))
    if data[:length] == original:
        assert facts == (["libhelper.so"], {"helper"}, True, {"libhelper.so": {"V1"}}, 1)
