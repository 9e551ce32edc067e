"""Installing a wheel into a layer, as the wheel specification says, without recompressing it."""

import base64
import configparser
import csv
import hashlib
import io
import posixpath
import struct
import zipfile
import zlib
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from installer.exceptions import InstallerError
from installer.records import InvalidRecordEntry, parse_record_file
from installer.sources import WheelFile
from installer.utils import fix_shebang, parse_entrypoints, parse_metadata_file

from envbuild.base.errors import EnvbuildError
from envbuild.base.files import chunks, forgotten
from envbuild.base.progress import Advance
from envbuild.image.native.bytecode import Bytecode
from envbuild.model import layout
from envbuild.model.wheel import Wheel
from envbuild.oci.tar import FILE, UnsafePathError, inside
from envbuild.oci.writer import CorruptMemberError, Deflated, LayerWriter

_VENV = layout.VENV[1:]
_PYTHON = f"{layout.VENV}/bin/python"
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_MAX_SCRIPT_BYTES = 16 << 20
_LAUNCHER = """#!{python}
import sys
from {module} import {first}
if __name__ == "__main__":
    sys.exit({attribute}())
"""
# installer asserts on a malformed entry point.
_MALFORMED = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, struct.error, KeyError, UnicodeError),
    *(InstallerError, InvalidRecordEntry, configparser.Error, csv.Error, AssertionError, CorruptMemberError),
)


def install_wheel(
    wheel: Wheel, path: Path, python: str, writer: LayerWriter, bytecode: Bytecode, advance: Advance
) -> None:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            archive.filename = wheel.file
            with forgotten(file) if writer.tree else nullcontext():  # Its files are what is read next.
                _Installation(wheel, file, archive, python, writer, bytecode).run(advance)
    except UnsafePathError as error:
        raise EnvbuildError(f"{wheel.file} is refused: {error.cause}", error.fix) from None
    except _MALFORMED as error:
        cause = str(error) or "an entry point is malformed"
        raise EnvbuildError(f"{wheel.file} is not a sound wheel: {cause}.", "Lock another version.") from None


@dataclass
class _Installation:
    _wheel: Wheel
    _file: BinaryIO
    _archive: zipfile.ZipFile
    _python: str
    _writer: LayerWriter
    _bytecode: Bytecode

    def __post_init__(self) -> None:
        self._site = layout.site_packages(self._python)[1:]
        self._schemes = {
            "purelib": self._site,
            "platlib": self._site,
            "scripts": f"{_VENV}/bin",
            "data": _VENV,
            "headers": f"{_VENV}/include/site/python{self._python}/{self._wheel.name}",
        }
        self._records: dict[str, tuple[str, int | str]] = {}

    def run(self, advance: Advance) -> None:
        source = WheelFile(self._archive)
        info = source.dist_info_dir
        version = parse_metadata_file(source.read_dist_info("WHEEL"))["Wheel-Version"] or ""
        if not version.startswith("1."):
            raise InstallerError(f"its Wheel-Version is {version!r}, not 1.x")
        hashes = {
            path: hash_ for path, hash_, _ in parse_record_file(source.read_dist_info("RECORD").splitlines())
        }

        # As with pip, these win over any file of the same name in the wheel.
        if f"{info}/entry_points.txt" in self._archive.NameToInfo:
            for name, module, attribute, _ in parse_entrypoints(source.read_dist_info("entry_points.txt")):
                first = attribute.partition(".")[0]
                text = _LAUNCHER.format(python=_PYTHON, module=module, first=first, attribute=attribute)
                self._generate(f"{_VENV}/bin/{inside(name)}", text.encode(), 0o755)
        self._generate(f"{self._site}/{info}/INSTALLER", b"envbuild\n")

        done = 0
        for member in self._archive.NameToInfo.values():
            name = inside(member.orig_filename)
            if member.is_dir() or name == f"{info}/RECORD" or "__pycache__" in name.split("/"):
                continue
            self._place(member, name, hashes.get(member.filename, ""))
            advance(member.compress_size)
            done += member.compress_size
        advance(self._wheel.size - done)

        self._write_record(f"{self._site}/{info}/RECORD")

    def _place(self, member: zipfile.ZipInfo, name: str, recorded_hash: str) -> None:
        top, _, rest = name.partition("/")
        scheme = "purelib"
        if top.endswith(".data") and rest:
            scheme, _, name = rest.partition("/")
            if scheme not in self._schemes or not name:
                raise InstallerError(f"{member.filename} is in no known folder of .data")
        path, size = f"{self._schemes[scheme]}/{name}", member.file_size
        mode = 0o755 if scheme == "scripts" or member.external_attr >> 16 & 0o111 else 0o644
        if path in self._records:
            return
        if member.flag_bits & 1:
            raise InstallerError(f"{member.filename} is encrypted")

        if scheme == "scripts" and size <= _MAX_SCRIPT_BYTES:
            with fix_shebang(io.BytesIO(self._archive.read(member)), _PYTHON) as script:
                self._generate(path, script.read(), mode)
            return
        entry = self._writer.entry(path, FILE, mode, size)
        taken = self._writer.has(path)  # By another wheel. The audit judges that from the RECORDs.
        module = not taken and path.startswith(self._site) and Bytecode.wants(path, size)
        source: list[bytes] | None = [] if module else None
        if member.compress_type == zipfile.ZIP_DEFLATED and size:
            self._writer.splice(entry, self._locate(member), source)
        else:
            with self._archive.open(member) as content:
                source = None if source is None else list(chunks(content))
                self._writer.add(entry, chunks(content) if source is None else source)
                if content.tell() != size and not taken:
                    raise CorruptMemberError(f"{member.filename} is smaller than it says")
        if source is not None:
            self._bytecode.add(path, b"".join(source))
        if not recorded_hash:
            with self._archive.open(member) as content:
                recorded_hash = _record_hash(hashlib.file_digest(content, "sha256").digest())  # type: ignore[call-overload]
        self._records[path] = recorded_hash, size

    def _locate(self, member: zipfile.ZipInfo) -> Deflated:
        self._file.seek(member.header_offset)
        magic, name_length, extra_length = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
        if magic != b"PK\3\4":
            raise CorruptMemberError(f"{member.filename} has no header")
        offset = member.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        return Deflated(self._file, self._wheel.sha256, offset, member.compress_size, member.CRC)

    def _generate(self, path: str, data: bytes, mode: int = 0o644) -> None:
        self._writer.file(path, data, mode)
        self._records[path] = _record_hash(hashlib.sha256(data).digest()), len(data)

    def _write_record(self, path: str) -> None:
        self._records[path] = "", ""
        site = f"{self._site}/"
        text = io.StringIO()
        rows = csv.writer(text, lineterminator="\n")
        for file, (digest, size) in sorted(self._records.items()):
            inside_site = file.startswith(site)
            relative = file.removeprefix(site) if inside_site else posixpath.relpath(f"/{file}", f"/{site}")
            rows.writerow((relative, digest, size))
        self._writer.file(path, text.getvalue().encode())


def _record_hash(digest: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")
