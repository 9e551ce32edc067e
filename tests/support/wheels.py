"""Small real wheels, made on the spot."""

import base64
import hashlib
import zipfile

from envbuild.model.wheel import Wheel


def make_wheel(
    folder,
    name,
    version="1.0",
    files=None,
    requires=(),
    entry_points="",
    method=zipfile.ZIP_DEFLATED,
    about="",
):
    """`files` maps a path to its content, or to its content and mode."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {line}\n" for line in requires) + (about and f"\n{about}")
    members = {
        **(files if files is not None else {f"{module}/__init__.py": f"VERSION = {version!r}\n"}),
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **({f"{info}/entry_points.txt": entry_points} if entry_points else {}),
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{module}-{version}-py3-none-any.whl"
    record = f"{info}/RECORD,,\n"
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            content, mode = content if isinstance(content, tuple) else (content, 0o644)
            data = content.encode() if isinstance(content, str) else content
            entry = zipfile.ZipInfo(member)
            entry.external_attr = (0o100000 | mode) << 16
            archive.writestr(entry, data, method)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f'"{member}",sha256={digest},{len(data)}\n'
        archive.writestr(zipfile.ZipInfo(f"{info}/RECORD"), record, method)
    return path


def pin(path):
    name, version = path.name.split("-")[:2]
    data = path.read_bytes()
    return Wheel(name.replace("_", "-"), version, path.name, len(data), hashlib.sha256(data).hexdigest())
