import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbuild.image.conda.prefix import members, relocated, write

PLACEHOLDER = b"/build/placehold_placehold"


def package(folder, files, links=None):
    rows = [{"_path": path, "prefix_placeholder": PLACEHOLDER.decode()} for path in [*files, *(links or {})]]
    info = {
        "info/paths.json": json.dumps({"paths": rows}),
        "info/index.json": json.dumps({"name": folder.name}),
    }
    for path, text in (files | info | {"info/licenses/COPYING": "free"}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    for path, target in (links or {}).items():
        (folder / path).symlink_to(target)
    return folder


@given(st.lists(st.lists(st.sampled_from([PLACEHOLDER, b"/lib", b":", b"\n", b"\xff"])).map(b"".join)))
def test_every_string_of_a_binary_stays_where_it_was(strings):
    data = b"".join(string + b"\0" for string in strings)
    moved = relocated(data, PLACEHOLDER, b"/opt/\\1", is_binary=True)
    assert len(moved) == len(data)
    offset = 0
    for string in strings:
        assert moved[offset:].partition(b"\0")[0] == string.replace(PLACEHOLDER, b"/opt/\\1")
        offset += len(string) + 1


def test_a_longer_prefix_fits_only_in_text():
    assert relocated(PLACEHOLDER, PLACEHOLDER, PLACEHOLDER * 2, is_binary=False) == PLACEHOLDER * 2
    with pytest.raises(ValueError, match="longer than 26 bytes"):
        relocated(PLACEHOLDER, PLACEHOLDER, PLACEHOLDER * 2, is_binary=True)


def test_what_a_prefix_gets(tmp_path):
    files = {
        "bin/tool": f"#!{PLACEHOLDER.decode()}/bin/sh",
        "ssl/cert.pem": "",
        "share/man/a.1": "",
        "a.pyc": "",
    }
    first = package(tmp_path / "first", files, {"bin/alias": "tool"})
    (first / "bin/tool").chmod(0o775)
    second = package(tmp_path / "second", {"bin/tool": "another"})
    root = tmp_path / "root"
    write(members([first, second], "/opt/python", "/etc/bundle"), root)

    assert {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()} == {
        *("bin/tool", "bin/alias", "ssl/cert.pem"),
        *("share/licenses/first/COPYING", "share/licenses/second/COPYING"),
    }
    assert (root / "bin/alias").read_text() == "#!/opt/python/bin/sh"
    assert (root / "bin/tool").stat().st_mode & 0o777 == 0o755
    assert os.readlink(root / "ssl/cert.pem") == "/etc/bundle"


def test_nothing_is_written_outside_the_prefix(tmp_path):
    climbing = package(tmp_path / "climbing", {"../beside": "x"})
    with pytest.raises(ValueError, match="outside the prefix"):
        list(members([climbing], "/opt/python"))
    linking = package(tmp_path / "linking", {}, {"lib": tmp_path})
    with pytest.raises(ValueError, match="outside the prefix"):
        write(members([linking, package(tmp_path / "b", {"lib/new": "x"})], "/opt/python"), tmp_path / "root")
    assert not (tmp_path / "new").exists()
