"""Tars from the standard library and GNU tar, read in pieces of any size."""

import gzip
import io
import subprocess
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbuild.oci.reading import UNREADABLE, entries, inflated


def tar_of(files, form=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=form, encoding="utf-8") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def cut(data, step):
    return [b"", *(data[at : at + step] for at in range(0, len(data), step))]


def read(pieces):
    return {entry.path: b"".join(content) for entry, content in entries(pieces)}


@given(
    st.dictionaries(st.text("aé-", min_size=1, max_size=150), st.binary(max_size=1500), max_size=5),
    st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]),
    st.integers(1, 3000),
)
def test_any_tar_in_any_pieces(files, form, step):
    tar = tar_of(files, form)
    assert read(cut(tar, step)) == files
    assert read(inflated(cut(b"".join(map(gzip.compress, cut(tar, 2000))), step))) == files
    assert [entry.path for entry, _ in entries(cut(tar, step))] == list(files)


@pytest.mark.parametrize("form", ["gnu", "posix"])
def test_a_file_with_holes(tmp_path, form):
    with (tmp_path / "holes").open("wb") as file:
        for at in (0, 3_000_000):
            file.seek(at)
            file.write(b"data")
    (tmp_path / "next").write_bytes(b"next")
    command = ["tar", "--create", "--sparse", f"--format={form}", "holes", "next"]
    tar = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert read(cut(tar, 700)) == {name: (tmp_path / name).read_bytes() for name in ("holes", "next")}


@pytest.mark.parametrize("length", [100, 513, 2000])
def test_a_tar_that_is_cut_short(length):
    with pytest.raises(UNREADABLE):
        read([tar_of({"a": bytes(3000)})[:length]])
