"""The fatbin reader, on generated and on damaged input."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envbuild.audit.elf import Elf, Malformed
from envbuild.audit.fatbin import gpu_code

SEEDED = settings(
    derandomize=True, max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
CODES = st.builds(
    "{}_{}{}".format,
    st.sampled_from(["sm", "compute"]),
    st.integers(35, 150),
    st.sampled_from(["", "a", "f"]),
)
CONTAINERS = st.tuples(
    st.lists(CODES, min_size=1, max_size=4),
    st.sampled_from([64, 72, 120]),
    st.binary(max_size=24),
    st.integers(0, 40),
)
ROOM = 4096


@pytest.fixture
def with_section(root):
    """Returns an ELF file whose .nv_fatbin holds the given bytes, and zeros after them."""
    path = root.library("libgpu.so", fatbin=b"\xee" * ROOM)
    original = path.read_bytes()

    def fill(section):
        path.write_bytes(original.replace(b"\xee" * ROOM, section.ljust(ROOM, b"\0")))
        return Elf(path)

    return fill


@SEEDED
@given(st.lists(CONTAINERS, max_size=5))
def test_containers_round_trip(with_section, container, containers):
    section = b"".join(
        container(*codes, header_size=size, payload=payload) + bytes(padding)
        for codes, size, payload, padding in containers
    )
    assert [set(map(str, codes)) for codes in gpu_code(with_section(section))] == [
        set(each[0]) for each in containers
    ]


@pytest.mark.parametrize(("offset", "value"), [(0, 1), (6, 0), (14, 1), (20, 0), (30, 1)])
def test_impossible_sizes_are_refused(with_section, container, offset, value):
    section = bytearray(container("sm_75"))
    section[offset] = value
    with pytest.raises(Malformed):
        gpu_code(with_section(bytes(section)))
