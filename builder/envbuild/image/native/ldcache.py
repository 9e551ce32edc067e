"""`/etc/ld.so.cache`, which triton and `ctypes.util.find_library` read through `ldconfig -p`."""

import re
import struct
from contextlib import suppress
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from envbuild.compat.platforms import Arch
from envbuild.image.native.dpkg import System

_HEADER = struct.Struct("<20sIIB3xI12x")
_ENTRY = struct.Struct("<iIIIQ")
_LITTLE_ENDIAN = 2


def ld_cache(system: System, arch: Arch) -> bytes:
    settings = b"\n".join(
        system.read(f"etc/ld.so.conf.d/{name}") for name in system.names("etc/ld.so.conf.d")
    )
    libraries: dict[str, str] = {}
    sonames: dict[Path, str] = {}
    for folder in (*re.findall(r"^/\S+", settings.decode(), re.MULTILINE), "/lib", "/usr/lib"):
        for name in filter(re.compile(r"(lib|ld-).*\.so").match, system.names(folder)):
            file = system.find(f"{folder}/{name}")
            if file and file.is_file():
                soname = sonames[file] = sonames.get(file) or _soname(file)
                # As ldconfig does: the soname itself, and the bare `.so` link that goes with it.
                if name == soname or (name.endswith(".so") and soname.startswith(name)):
                    libraries.setdefault(name, f"{folder}/{name}")
    return encode(libraries, arch.ld_cache_flags)


def _soname(path: Path) -> str:
    """Empty for a file that is not a library, such as a linker script."""
    with path.open("rb") as file, suppress(ELFError):
        for section in ELFFile(file).iter_sections("SHT_DYNAMIC"):
            return next((tag.soname for tag in section.iter_tags("DT_SONAME")), path.name)
    return ""


def encode(libraries: dict[str, str], flags: int) -> bytes:
    """glibc's format. The loader searches it by halves, so the order must be exactly its own."""
    start = _HEADER.size + _ENTRY.size * len(libraries)
    table, strings = bytearray(), bytearray()
    for name in sorted(libraries, key=_glibc_order, reverse=True):
        key = start + len(strings)
        strings += name.encode() + b"\0"
        table += _ENTRY.pack(flags, key, start + len(strings), 0, 0)
        strings += libraries[name].encode() + b"\0"
    return (
        _HEADER.pack(b"glibc-ld.so.cache1.1", len(libraries), len(strings), _LITTLE_ENDIAN, 0)
        + table
        + strings
    )


def _glibc_order(name: str) -> list[tuple[int, int]]:
    """Runs of digits compare as numbers, and after every other character."""
    return [(1, int(part)) if part.isdigit() else (0, ord(part)) for part in re.findall(r"[0-9]+|.", name)]
