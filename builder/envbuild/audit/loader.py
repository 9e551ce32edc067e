"""What glibc's dynamic loader would do with an image's libraries, worked out without running anything."""

import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from envbuild.audit.elf import Elf, Malformed, NotElf
from envbuild.audit.rootfs import RootFs, listed
from envbuild.compat import Target
from envbuild.compat.tables import numbers

_MAX_INCLUDE_DEPTH = 8
# From this release on, glibc will not make the stack executable for a library that is loaded late.
_STRICT_STACK_GLIBC = (2, 41)


@dataclass(frozen=True)
class LoadFault:
    """Why the file at `path` would not load."""

    check: str
    subject: str  # What a wheel's faults have in common if one finding will do for them all
    path: str
    cause: str  # What follows the file's name
    fix: str
    also_blames: tuple[str, ...] = ()  # Beside the file's own wheel


@dataclass
class Process:
    """Files by the names that they answer to, and each loaded file with those that it needs."""

    names: dict[str, str] = field(default_factory=dict)
    needs: dict[str, list[str]] = field(default_factory=dict)
    rpath: list[str] = field(default_factory=list)
    """The program's own, which also serves every library that it loads later."""

    def fork(self) -> "Process":
        return Process(dict(self.names), dict(self.needs), self.rpath)


class Loader:
    def __init__(self, fs: RootFs, target: Target, library_path: Sequence[str]) -> None:
        self._fs = fs
        self._arch = target.arch
        self._library_path = [folder for folder in library_path if folder]
        self._system = _system_folders(fs, target.arch)
        self.glibc = _glibc(fs, self._system) or target.glibc
        self._in_wheels: dict[str, list[str]] = defaultdict(list)
        for path in fs.libraries:
            self._in_wheels[posixpath.basename(path)].append(path)

    def find(self, name: str, rpath: Sequence[str] = (), runpath: Sequence[str] = ()) -> str | None:
        """Search as the loader does, then in all wheels: Python code often loads a library by its path."""
        folders = (*rpath, *self._library_path, *runpath, *self._system)
        searched = [f"{folder}/{name}" for folder in folders] + self._in_wheels[name]
        return next(filter(self._is_candidate, [name] if "/" in name else searched), None)

    def _is_candidate(self, path: str) -> bool:
        """The loader passes over files for other machines, but stops at a corrupt one."""
        real = self._fs.file(path)
        try:
            return real is not None and self._fs.elf(real).machine == self._arch
        except Malformed as error:
            return not isinstance(error, NotElf)

    def load(self, path: str, process: Process, *, at_start: bool = False) -> list[LoadFault]:
        """Add a file and all that it needs to `process`, and say what would stop that."""
        faults: list[LoadFault] = []
        fresh: list[str] = []
        queue: deque[tuple[str, list[str]]] = deque([(path, process.rpath)])
        while queue:
            found, inherited = queue.popleft()
            real = self._fs.file(found)
            if real in process.needs:
                continue
            reason = self._unreadable(real) if real else "the file is missing"
            if real is None or reason:
                cause = f"cannot be loaded: {reason}."
                fix = "Correct the path, or use a build of its package for this machine."
                faults.append(LoadFault("audit.libraries", "broken", real or found, cause, fix))
                continue
            elf = self._fs.elf(real)
            is_program = at_start and not process.needs
            fresh.append(real)
            process.needs[real] = []
            process.names.setdefault(elf.soname or real, real)
            # A program is known by its real path, and a library by the one under which it was found.
            origin = self._fs.real(posixpath.dirname(real if is_program else found)) or ""
            rpath = [*_folders(elf.rpath, origin), *inherited]
            first = rpath if elf.runpath is None else []
            runpath = _folders(elf.runpath, origin)
            if is_program:
                process.rpath = first
            for name in elf.needed:
                if listed("driver_libraries", name):
                    continue
                if where := process.names.get(name) or self.find(_expand(name, origin), first, runpath):
                    process.names[name] = self._fs.file(where) or where
                    process.needs[real].append(process.names[name])
                    queue.append((where, rpath))
                else:
                    cause = f"needs {name}, which is not installed."
                    fix = f"Install the package that has {name}: in a profile, under `apt` or `packages`."
                    faults.append(
                        LoadFault("audit.libraries", f"missing {name}", real, cause, fix, ("system",))
                    )
        complete = not faults
        for real in fresh:
            faults += self._link(real, process, at_start=at_start, check_symbols=complete)
        return faults

    def _unreadable(self, real: str) -> str:
        try:
            machine = self._fs.elf(real).machine
        except Malformed as error:
            return str(error)
        return "" if machine == self._arch else f"it is built for {machine}, not {self._arch}"

    def _link(
        self, real: str, process: Process, *, at_start: bool, check_symbols: bool
    ) -> Iterator[LoadFault]:
        elf = self._fs.elf(real)
        owner = self._fs.owner(real)
        if elf.wants_executable_stack and not at_start and numbers(self.glibc) >= _STRICT_STACK_GLIBC:
            cause = f"asks for an executable stack, which glibc {self.glibc} refuses."
            fix = f"Use a later {owner}, or a base with a glibc before 2.41."
            yield LoadFault("audit.executable-stack", "stack", real, cause, fix, ("system",))
        for name, wanted in elf.versions_needed.items():
            provider = process.names.get(name, "")
            offered = self._fs.elf(provider).versions_defined if provider in process.needs else None
            if offered and not wanted <= offered:
                check_symbols = False
                yield self._too_old(real, provider, max(wanted - offered, key=_natural))
        unbound = self._unbound(real, elf, process) if check_symbols else None
        if unbound:
            cause = f"uses the symbol {min(unbound)}, which no library that it loads defines."
            fix = f"Use the build of {owner} that was made for these versions of torch and its libraries."
            yield LoadFault("audit.symbols", "symbol", real, cause, fix)

    def _too_old(self, real: str, provider: str, version: str) -> LoadFault:
        library = f"glibc {self.glibc}" if version.startswith("GLIBC_") else self._fs.shown(provider)
        wheel = self._fs.owner(provider)
        fix = f"Use a newer {'base' if wheel == 'system' else wheel}, or an older {self._fs.owner(real)}."
        cause = f"needs {version}, which {library} lacks."
        return LoadFault("audit.symbols", "version", real, cause, fix, (wheel,))

    def _unbound(self, real: str, elf: Elf, process: Process) -> frozenset[str]:
        """The symbols that nothing in the process defines, nor any library of the same wheel."""
        unbound = elf.undefined
        for other in self._scope(real, process):
            if not unbound or not other.has_symbols:
                return frozenset()
            unbound -= other.defined
        if any(listed("driver_libraries", name) for name in elf.needed):
            return frozenset(name for name in unbound if not re.match(r"cu[A-Z]|nvml|cuvid|Nv", name))
        return unbound

    def _scope(self, real: str, process: Process) -> Iterator[Elf]:
        """Likely providers first, so that most symbol tables are never read."""
        needs = process.needs
        for path in dict.fromkeys((*needs[real], *needs)):
            if path in needs:
                yield self._fs.elf(path)
        if wheel := self._fs.distributions.get(self._fs.owner(real)):
            for sibling in map(self._fs.file, wheel.libraries):
                if sibling and not self._unreadable(sibling):
                    yield self._fs.elf(sibling)


def _glibc(fs: RootFs, folders: list[str]) -> str | None:
    for folder in folders:
        if match := re.search(r"release version (\d+\.\d+)", fs.text(f"{folder}/libc.so.6")):
            return match[1]
    return None


def _system_folders(fs: RootFs, arch: str) -> list[str]:
    """The folders of the linker cache's configuration, then the loader's built-in ones."""
    built_in = (f"lib/{arch}-linux-gnu", f"usr/lib/{arch}-linux-gnu", "lib64", "usr/lib64", "lib", "usr/lib")
    return list(dict.fromkeys((*_configured(fs, "etc/ld.so.conf", _MAX_INCLUDE_DEPTH), *built_in)))


def _configured(fs: RootFs, path: str, depth: int) -> Iterator[str]:
    for line in fs.text(path).splitlines():
        match line.partition("#")[0].split():
            case ["include", *patterns] if depth:
                for pattern in patterns:
                    for included in fs.glob(*posixpath.split(posixpath.join("etc", pattern))):
                        yield from _configured(fs, included, depth - 1)
            case [folder]:
                yield folder.strip("/")


def _expand(text: str, origin: str) -> str:
    return text.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", f"/{origin}")


def _folders(search_path: str | None, origin: str) -> list[str]:
    """Relative entries depend on the current folder, so nothing can count on them."""
    return [folder for folder in _expand(search_path or "", origin).split(":") if folder.startswith("/")]


def _natural(name: str) -> tuple[list[int], str]:
    return [int(part) for part in re.findall(r"[0-9]{1,9}", name)], name
