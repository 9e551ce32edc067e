"""Unpacking Debian packages into a layer, with the records that dpkg would have kept."""

import hashlib
import os
import posixpath
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from envbuild.base import debfile
from envbuild.base.errors import EnvbuildError
from envbuild.base.files import CHUNK, chunks
from envbuild.image.native.bytecode import Bytecode
from envbuild.model.lock import Deb
from envbuild.oci.reading import entries
from envbuild.oci.tar import DIRECTORY, FILE, HARDLINK, SYMLINK, Entry, UnsafePathError
from envbuild.oci.tree import follow
from envbuild.oci.writer import LayerWriter

DPKG = "var/lib/dpkg"
LEFT_OUT = ("doc", "info", "lintian", "locale", "man")
"""Folders of /usr/share whose files stay out, as in Debian's slim images. Copyright files stay in,
and so do apt's examples, which become its sources."""

_LEFT_OUT = re.compile(rf"usr/share/({'|'.join(LEFT_OUT)})/(?!.*/copyright$|apt/examples/)")
_SCRIPTS = {"preinst", "postinst", "prerm", "postrm", "config"}


def decompress(package: Path, folder: Path) -> Path:
    """The slow part of unpacking, apart so that packages can go through it side by side."""
    with debfile.part(package, "data") as stream, (folder / "data.tar").open("wb") as out:
        shutil.copyfileobj(stream, out, CHUNK)
    return folder / "data.tar"


def _links_in(root: Path) -> dict[str, str]:
    paths = (Path(folder, name) for folder, folders, names in os.walk(root) for name in (*folders, *names))
    return {str(path.relative_to(root)): os.readlink(path) for path in paths if path.is_symlink()}


class System:
    """A layer of Debian packages. It also knows the unpacked layer below it, if there is one."""

    def __init__(self, writer: LayerWriter, below: Path | None, bytecode: Bytecode) -> None:
        assert writer.tree
        self.writer = writer
        self.postinsts: list[str] = []
        self.links = _links_in(below) if below else {}
        self._roots = [writer.tree.root, *([below] if below else [])]
        self._bytecode = bytecode
        self._status: list[str] = []
        self._triggers: dict[str, list[str]] = defaultdict(list)

    def symlink(self, path: str, target: str) -> None:
        self._add(Entry(path, SYMLINK, 0o777, target=target))

    def resolve(self, path: str) -> str:
        return follow(path, self.links.get)

    def find(self, path: str) -> Path | None:
        """Where a file or folder of the image is on this machine."""
        real = self.resolve(path)
        return next((root / real for root in self._roots if (root / real).exists()), None)

    def read(self, path: str) -> bytes:
        found = self.find(path)
        return found.read_bytes() if found else b""

    def names(self, folder: str) -> list[str]:
        real = self.resolve(folder)
        return sorted(
            {name for root in self._roots if (root / real).is_dir() for name in os.listdir(root / real)}
        )

    def install(self, deb: Deb, package: Path, data_tar: Path) -> None:
        control = debfile.control_files(package)
        try:
            with data_tar.open("rb") as stream:
                listed = ["/.", *(f"/{path}" for path in self._unpack(entries(chunks(stream))))]
            self._register(deb, control, listed)
        except UnsafePathError as error:
            raise EnvbuildError(f"{deb.file} is refused: {error.cause}", error.fix) from None
        data_tar.unlink()

    def finish(self) -> None:
        """Writes dpkg's database, on top of what the layer below has in it."""
        self._append(f"{DPKG}/status", [f"{stanza}\n" for stanza in self._status])
        for name, lines in sorted(self._triggers.items()):
            self._append(f"{DPKG}/triggers/{name}", lines)

    def _append(self, path: str, lines: list[str]) -> None:
        self.writer.file(path, self.read(path) + "".join(lines).encode())

    def _unpack(self, members: Iterable[tuple[Entry, Iterable[bytes]]]) -> Iterator[str]:
        for entry, content in members:
            yield entry.path
            if entry.kind != DIRECTORY and _LEFT_OUT.match(entry.path):
                continue
            if entry.kind == HARDLINK:
                entry = entry._replace(target=self._place(entry.target))
            elif entry.kind == FILE and "/python3" in entry.path and Bytecode.wants(entry.path, entry.size):
                content = list(content)
                self._bytecode.add(self._place(entry.path), b"".join(content))
            self._add(entry, content)

    def _place(self, path: str) -> str:
        folder, name = posixpath.split(path)
        return posixpath.join(self.resolve(folder), name)

    def _add(self, entry: Entry, content: Iterable[bytes] = ()) -> None:
        """Like dpkg, this never swaps a folder for a link or a link for a folder."""
        path = self._place(entry.path)
        if entry.kind == DIRECTORY and path in self.links:
            return
        if entry.kind == SYMLINK and path not in self.links:
            found = self.find(path)
            if found and found.is_dir():
                return
        if entry.kind != DIRECTORY and self.writer.has(path):
            return
        self.writer.add(entry._replace(path=path), content)
        if entry.kind == SYMLINK:
            self.links[path] = entry.target
        else:
            self.links.pop(path, None)

    def _register(self, deb: Deb, control: dict[str, bytes], listed: list[str]) -> None:
        stanza = debfile.installed_stanza(control.pop("control"))
        fields = dict(re.findall(r"^(Multi-Arch|Architecture): *(\S+)", stanza, re.MULTILINE))
        name = f"{deb.name}:{fields['Architecture']}" if fields.get("Multi-Arch") == "same" else deb.name
        if conffiles := re.findall(r"^/.+", control.get("conffiles", b"").decode(), re.MULTILINE):
            sums = (hashlib.md5(self.read(path), usedforsecurity=False).hexdigest() for path in conffiles)
            stanza += "Conffiles:\n" + "".join(f" {p} {s}\n" for p, s in zip(conffiles, sums, strict=True))
        self._status.append(stanza)

        control["list"] = "".join(f"{path}\n" for path in listed).encode(errors="surrogateescape")
        for kind, data in sorted(control.items()):
            self.writer.file(f"{DPKG}/info/{name}.{kind}", data, 0o755 if kind in _SCRIPTS else 0o644)
        self.postinsts.append(control.get("postinst", b"").decode(errors="replace"))
        triggers = control.get("triggers", b"").decode()
        for waits, trigger in re.findall(r"^\s*interest(-\w+)?\s+(\S+)", triggers, re.MULTILINE):
            line = f"{name}/noawait\n" if waits == "-noawait" else f"{name}\n"
            if trigger.startswith("/"):
                self._triggers["File"].append(f"{trigger} {line}")
            else:
                self._triggers[trigger].append(line)
