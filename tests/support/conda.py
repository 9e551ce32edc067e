"""A conda channel of made-up packages."""

import hashlib
import io
import json
import tarfile

PLACEHOLDER = "/build/" + "placehold_" * 20


def publish(channel, name, version, depends=(), build="h0_0", subdir="linux-64", files=None):
    """Adds a package, and returns its file. Each of `files` is text, in which PLACEHOLDER may stand."""
    files = files or {f"share/{name}": version}
    index = {"name": name, "version": version, "build": build, "build_number": 0, "subdir": subdir}
    index["depends"] = list(depends)
    rows = [{"_path": path, "prefix_placeholder": PLACEHOLDER, "file_mode": "text"} for path in files]
    info = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps({"paths": rows})}
    for folder in (channel / subdir, channel / "noarch"):
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "repodata.json").exists():
            (folder / "repodata.json").write_text('{"packages": {}}')
    archive = channel / subdir / f"{name}-{version}-{build}.tar.bz2"
    with tarfile.open(archive, "w:bz2") as tar:
        for path, text in (info | files).items():
            member = tarfile.TarInfo(path)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    data = archive.read_bytes()
    listing = json.loads((channel / subdir / "repodata.json").read_text())
    listing["packages"][archive.name] = index | {
        "size": len(data),
        "sha256": hashlib.sha256(data).hexdigest(),
    }
    (channel / subdir / "repodata.json").write_text(json.dumps(listing))
    return archive
