"""Layers are read back with the standard library, GNU tar and pip's own rules."""

import csv
import gzip
import hashlib
import io
import os
import random
import subprocess
import tarfile
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from installer.records import RecordEntry
from zlib_ng import zlib_ng

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import ignore
from envbuild.image.native.wheels import install_wheel
from envbuild.oci import tar
from envbuild.oci.store import LayerStore
from envbuild.oci.tree import Tree
from envbuild.oci.unpack import extract, tree_of
from support.wheels import make_wheel, pin

SITE = "opt/venv/lib/python3.11/site-packages"


class Sources(dict):
    add = dict.__setitem__


@pytest.fixture
def store(tmp_path):
    with Cache(tmp_path / "cache") as cache:
        yield LayerStore(cache)


def layer_of(store, path, unpack=True):
    wheel = pin(path)
    cached = store.cache.file(wheel.sha256)
    cached.parent.mkdir(parents=True, exist_ok=True)
    cached.write_bytes(path.read_bytes())
    return store.make(
        wheel.sha256, "test", lambda w: install_wheel(wheel, cached, "3.11", w, Sources(), ignore), unpack
    )


def contents(store, layer):
    blob = b"".join(store.blob(layer))
    plain = gzip.decompress(blob)
    assert (layer.digest, layer.size) == (f"sha256:{hashlib.sha256(blob).hexdigest()}", len(blob))
    assert layer.diff_id == f"sha256:{hashlib.sha256(plain).hexdigest()}"
    with tarfile.open(fileobj=io.BytesIO(plain)) as archive:
        assert len(set(archive.getnames())) == len(archive.getnames())
        return {m.name: (archive.extractfile(m).read(), m.mode) for m in archive if m.isfile()}


names = st.lists(st.text("abcé-_ ", min_size=1, max_size=60), min_size=1, max_size=4).map("/".join)
data = st.binary(max_size=700) | st.integers(0, 3 << 20).map(bytes)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(
    st.dictionaries(names.map(lambda name: f"{name}.dat"), data, max_size=5),
    st.sampled_from([zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED, zipfile.ZIP_BZIP2]),
)
def test_any_wheel_comes_back_whole(store, tmp_path, files, method):
    layer = layer_of(store, make_wheel(tmp_path, "p", files=files, method=method))
    found = contents(store, layer)
    for name, content in files.items():
        assert found[f"{SITE}/{name}"][0] == content == (store.tree_path(layer) / SITE / name).read_bytes()


@given(
    st.lists(st.text("ab\u00e9", min_size=1, max_size=110), min_size=1, max_size=5).map("/".join),
    st.sampled_from([tar.FILE, tar.DIRECTORY, tar.SYMLINK]),
    st.sampled_from([0, 511, 8**11 - 1, 8**11]),
    st.text("ab/", max_size=120),
)
def test_headers_read_back(path, kind, size, target):
    size, target = size if kind == tar.FILE else 0, target if kind == tar.SYMLINK else ""
    header = tar.header(tar.Entry(path, kind, 0o4755, size, target, 1000, 42))
    member = tarfile.open(fileobj=io.BytesIO(header), encoding="utf-8").firstmember  # noqa: SIM115
    assert (member.name, member.type, member.size, member.linkname) == (path, kind, size, target)
    assert (member.mode, member.uid, member.gid) == (0o4755, 1000, 42)


def test_wheel_data_is_spliced_and_not_stored_again(store, tmp_path):
    noise = random.Random(0).randbytes(3_000_000)
    path = make_wheel(tmp_path, "p", files={"p/big.so": noise})
    layer = layer_of(store, path, unpack=False)
    blob = b"".join(store.blob(layer))
    assert path.read_bytes()[1000:2_900_000] in blob
    assert sum(file.stat().st_size for file in (store.cache.root / "recipes").iterdir()) < 10_000
    assert (
        subprocess.run(["tar", "-xzO", f"{SITE}/p/big.so"], input=blob, capture_output=True).stdout == noise
    )
    assert (tree_of(layer, store) / SITE / "p/big.so").read_bytes() == noise


def test_a_wheel_is_installed_as_the_specification_says(store, tmp_path):
    files = {
        "p/tool": (b"\x7fELF", 0o775),
        "p/__pycache__/x.cpython-311.pyc": b"stale",
        "p-1.0.data/scripts/new": "shadowed by the entry point",
        "p-1.0.data/purelib/q.py": "x = 1\n",
        "p-1.0.dist-info/INSTALLER": "pip\n",
        "p-1.0.data/scripts/old": "#!python\nprint(1)\n",
        "p-1.0.data/data/lib/libp.so": b"library",
        "p-1.0.data/headers/p.h": "",
        "p-1.0.data/platlib/q.py": "x = 1\n",
    }
    layer = layer_of(
        store, make_wheel(tmp_path, "p", files=files, entry_points="[console_scripts]\nnew = p.m:A.b")
    )
    found = contents(store, layer)
    assert found[f"{SITE}/p/tool"] == (b"\x7fELF", 0o755)
    assert found["opt/venv/bin/old"] == (b"#!/opt/venv/bin/python\nprint(1)\n", 0o755)
    assert b"from p.m import A\n" in found["opt/venv/bin/new"][0]
    assert {"opt/venv/lib/libp.so", "opt/venv/include/site/python3.11/p/p.h", f"{SITE}/q.py"} < found.keys()
    assert not any("__pycache__" in name for name in found)
    rows = list(csv.reader(found[f"{SITE}/p-1.0.dist-info/RECORD"][0].decode().splitlines()))
    assert {os.path.normpath(f"{SITE}/{row[0]}") for row in rows} == found.keys()
    for row in rows:
        content = io.BytesIO(found[os.path.normpath(f"{SITE}/{row[0]}")][0])
        assert RecordEntry.from_elements(*row).validate_stream(content), row


@pytest.mark.parametrize(
    "wheel",
    [
        {"files": {"../../../../../etc/passwd": "x"}},
        {"files": {"/etc/passwd": "x"}},
        {"files": {"p-1.0.data/data/../../x": "x"}},
        {"files": {"p/.wh.other": "x"}},
        {"files": {"p": "x", "p/under-a-file": "x"}},
        {"entry_points": "[console_scripts]\n../../../x = p:main"},
    ],
)
def test_a_wheel_that_leaves_its_root_is_refused(store, tmp_path, wheel):
    with pytest.raises(EnvbuildError, match=r"p-1.0-py3-none-any.whl is refused"):
        layer_of(store, make_wheel(tmp_path, "p", **wheel))
    assert not (store.cache.root / "layers").exists()


@pytest.mark.parametrize("at", [60, 300, 2000])
def test_a_damaged_member_is_refused(store, tmp_path, at):
    path = make_wheel(tmp_path, "p", files={"p/data": " ".join(map(str, range(9000)))})
    damaged = bytearray(path.read_bytes())
    damaged[at] ^= 0x10
    path.write_bytes(damaged)
    with pytest.raises(EnvbuildError, match="not a sound wheel"):
        layer_of(store, path)


def test_a_damaged_cache_gives_no_blob_and_then_heals(store, tmp_path):
    path = make_wheel(tmp_path, "p", files={"p/data": random.Random(0).randbytes(5000)})
    layer = layer_of(store, path)
    cached = store.cache.file(pin(path).sha256)
    cached.write_bytes(cached.read_bytes()[:100] + b"\0\0" + cached.read_bytes()[102:])
    with pytest.raises(EnvbuildError, match="damaged"):
        list(store.blob(layer))
    assert store.find(pin(path).sha256) is None
    assert layer_of(store, path) == layer


@pytest.mark.parametrize(
    "members",
    [
        [("../out/x", tar.FILE, "")],
        [("link", tar.SYMLINK, "OUT"), ("link/x", tar.FILE, "")],
        [("link", tar.SYMLINK, "OUT"), ("link/deeper/x", tar.FILE, "")],
        [("link", tar.SYMLINK, "OUT/secret"), ("copy", tar.HARDLINK, "link")],
        [("copy", tar.HARDLINK, "../out/secret")],
    ],
)
def test_unpacking_never_leaves_its_folder(tmp_path, members):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/secret").touch()
    entries = [
        tar.Entry(path, kind, target=to.replace("OUT", str(tmp_path / "out"))) for path, kind, to in members
    ]
    with pytest.raises(tar.UnsafePathError):
        extract([*map(tar.header, entries), tar.END], tmp_path / "tree")
    assert os.listdir(tmp_path / "out") == ["secret"]


def test_a_folder_replaces_a_link_of_the_layer_below(tmp_path):
    lower, upper, root = (Tree(tmp_path / name) for name in ("lower", "upper", "root"))
    lower.add(tar.Entry("a", tar.SYMLINK, target=str(tmp_path)))
    upper.add(tar.Entry("a/file"), [b"x"])
    root.overlay(lower.root)
    root.overlay(upper.root)
    assert (root.root / "a/file").samefile(upper.root / "a/file")
    assert not (tmp_path / "file").exists()


def test_the_compressor_gives_the_same_bytes_on_every_machine():
    rng = random.Random(0)
    words = [rng.randbytes(rng.randrange(1, 40)) for _ in range(3000)]
    sample = b"".join(rng.choices(words, k=60_000))
    assert hashlib.sha256(zlib_ng.compress(sample, 2, -15)).hexdigest()[:16] == "716d4b79bd1e9077"


def test_a_built_layer_replaces_its_pulled_copy(store, tmp_path):
    path = make_wheel(tmp_path, "p")
    with Cache(tmp_path / "elsewhere") as cache:
        layer = layer_of(LayerStore(cache), path)
        (tmp_path / "blob").write_bytes(b"".join(LayerStore(cache).blob(layer)))
    store.adopt(layer, tmp_path / "blob", None)
    assert layer_of(store, path) == layer
    assert os.listdir(store.cache.root / "files") == [pin(path).sha256]
    assert store.has(layer)
    assert f"{SITE}/p/__init__.py" in contents(store, layer)
