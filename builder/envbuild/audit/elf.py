"""Reads what the dynamic loader reads from a 64-bit little-endian ELF file, and nothing else.

A CUDA stack has hundreds of libraries and hundreds of thousands of symbols, so the tables are unpacked in
bulk here instead of entry by entry through pyelftools, which the tests use as the reference.
"""

import os
import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

_Record = tuple[Any, ...]

_MACHINES = {62: "x86_64", 183: "aarch64"}

# Each layout skips the fields that are not used here.
_HEADER = struct.Struct("<18xH12xQQ8xH2xHH")
_SEGMENT = struct.Struct("<IIQQ8xQ16x")
_SECTION = struct.Struct("<II16xQQ24x")
_DYNAMIC = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<IBxH16x")
_VERNEED = struct.Struct("<4xIII")
_VERNAUX = struct.Struct("<4xH2xII")
_VERDEF = struct.Struct("<12xII")
_VERDAUX = struct.Struct("<I")
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_DT_NEEDED, _DT_STRTAB, _DT_STRSZ, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 10, 14, 15, 29
_DT_NULL, _DT_VERDEF, _DT_VERNEED = 0, 0x6FFFFFFC, 0x6FFFFFFE
_SHT_DYNSYM = 11
_STB_LOCAL, _STB_GLOBAL, _VER_FLG_WEAK, _PF_X = 0, 1, 2, 1


class Malformed(Exception):
    """The file starts as ELF does, but is cut short or corrupt."""


class NotElf(Malformed):
    """The file is of some other kind, or for a 32-bit or big-endian machine."""


class Reader:
    """Reads at offsets, and never past the end of the file."""

    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_RDONLY)
        self.size = os.fstat(self._fd).st_size

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise Malformed("it refers to data beyond its own end")
        return os.pread(self._fd, size, offset)

    def unpack(self, layout: struct.Struct, offset: int) -> _Record:
        return layout.unpack(self.read(offset, layout.size))

    def rows(self, layout: struct.Struct, offset: int, size: int) -> Iterator[_Record]:
        return layout.iter_unpack(self.read(offset, size - size % layout.size))


def _string(table: bytes, offset: int) -> str:
    end = table.find(0, offset) if offset < len(table) else -1
    if end < 0:
        raise Malformed("a name lies outside its string table")
    return table[offset:end].decode("latin-1")


class Elf:
    def __init__(self, path: Path) -> None:
        self.file = path
        with Reader(path) as reader:
            if reader.size < 6 or reader.read(0, 6) != b"\x7fELF\x02\x01":
                raise NotElf("it is not a 64-bit little-endian ELF file")
            machine, segments_at, sections_at, segments, sections, names_index = reader.unpack(_HEADER, 0)
            self.machine = _MACHINES.get(machine, f"ELF machine {machine}")
            self._segments = list(reader.rows(_SEGMENT, segments_at, segments * _SEGMENT.size))
            self._read_sections(reader, sections_at, sections, names_index)
            self._read_dynamic(reader)

    @property
    def wants_executable_stack(self) -> bool:
        """Without a PT_GNU_STACK header the ABI's default applies, which on x86-64 is executable."""
        flags = [flags for kind, flags, *_ in self._segments if kind == _PT_GNU_STACK]
        return bool(flags[-1] & _PF_X) if flags else self.machine == "x86_64"

    @cached_property
    def defined(self) -> frozenset[str]:
        return frozenset(self._symbols(defined=True))

    @cached_property
    def undefined(self) -> frozenset[str]:
        """The symbols that must be found elsewhere. Weak ones need not be."""
        return frozenset(self._symbols(defined=False))

    def _symbols(self, *, defined: bool) -> list[str]:
        with Reader(self.file) as reader:
            names = reader.read(*self._names).decode("latin-1") + "\0"
            rows = reader.rows(_SYMBOL, *self._dynsym)
        if defined:
            offsets = [name for name, info, section in rows if section and info >> 4 != _STB_LOCAL]
        else:
            offsets = [name for name, info, section in rows if not section and info >> 4 == _STB_GLOBAL]
        return [names[offset : names.find("\0", offset)] for offset in offsets]

    def _read_sections(self, reader: Reader, offset: int, count: int, names_index: int) -> None:
        rows = list(reader.rows(_SECTION, offset, count * _SECTION.size))
        names = reader.read(*rows[names_index][2:]) if 0 < names_index < len(rows) else None
        self.sections = {_string(names, name): (start, size) for name, _, start, size in rows if names}
        tables = [(start, size) for _, kind, start, size in rows if kind == _SHT_DYNSYM]
        # The loader needs no section headers, but without them the symbols cannot be listed here.
        self.has_symbols = bool(tables)
        self._dynsym = tables[0] if tables else (0, 0)
        if sum(self._dynsym) > reader.size:
            raise Malformed("its symbol table lies beyond its own end")

    def _table(self, tags: dict[int, int], tag: int) -> int | None:
        """Where in the file the table with this tag is, if it has one."""
        if tag not in tags:
            return None
        for kind, _, offset, start, size in self._segments:
            if kind == _PT_LOAD and start <= tags[tag] < start + size:
                return int(offset + tags[tag] - start)
        raise Malformed("a dynamic table lies outside its segments")

    def _read_dynamic(self, reader: Reader) -> None:
        entries: list[tuple[int, int]] = []
        for kind, _, offset, _, size in self._segments:
            if kind == _PT_DYNAMIC:
                entries += takewhile(lambda entry: entry[0] != _DT_NULL, reader.rows(_DYNAMIC, offset, size))
        tags = dict(entries)
        names_at = self._table(tags, _DT_STRTAB)
        self._names = (0, 0) if names_at is None else (names_at, tags.get(_DT_STRSZ, 0))
        names = reader.read(*self._names)
        text = {tag: _string(names, tags[tag]) for tag in (_DT_SONAME, _DT_RPATH, _DT_RUNPATH) if tag in tags}
        self.needed = [_string(names, value) for tag, value in entries if tag == _DT_NEEDED]
        self.soname = text.get(_DT_SONAME)
        self.runpath = text.get(_DT_RUNPATH)
        self.rpath = text.get(_DT_RPATH) if self.runpath is None else None

        self.versions_defined: set[str] = set()
        for offset, (first, _) in _chain(reader, _VERDEF, self._table(tags, _DT_VERDEF)):
            self.versions_defined.add(_string(names, *reader.unpack(_VERDAUX, offset + first)))
        self.versions_needed: dict[str, set[str]] = {}
        for offset, (file, first, _) in _chain(reader, _VERNEED, self._table(tags, _DT_VERNEED)):
            wanted = self.versions_needed.setdefault(_string(names, file), set())
            for _, (flags, name, _) in _chain(reader, _VERNAUX, offset + first):
                if not flags & _VER_FLG_WEAK:
                    wanted.add(_string(names, name))


def _chain(reader: Reader, layout: struct.Struct, offset: int | None) -> Iterator[tuple[int, _Record]]:
    """A linked list of records, each ending in the distance to the next one."""
    while offset is not None:
        record = reader.unpack(layout, offset)
        yield offset, record
        offset = offset + record[-1] if record[-1] else None
