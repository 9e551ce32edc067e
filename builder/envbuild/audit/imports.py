"""Which of an image's binaries its imports would load, and how much it matters if one cannot be."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from envbuild.audit import usage
from envbuild.audit.elf import Malformed
from envbuild.audit.loader import Loader, LoadFault, Process
from envbuild.audit.rootfs import Distribution, RootFs, listed
from envbuild.compat.tables import table
from envbuild.model import layout
from envbuild.reports.model import Finding, Severity


class Imports:
    """Starts the interpreter, imports torch, loads `also`, and then tries each other wheel on top of that."""

    def __init__(
        self, fs: RootFs, loader: Loader, python: str, preload: Sequence[str], also: Sequence[str]
    ) -> None:
        self._fs = fs
        self._loader = loader
        self._faults: dict[LoadFault, Severity] = {}
        self.core = Process()
        self.by_wheel: dict[str, list[str]] = {}  # The files that each other wheel adds to `core`
        for path in (python, *(loader.find(name) or name for name in preload)):
            self._note(loader.load(path, self.core, at_start=True), "error")
        for path in _standard_modules(fs, python):
            self._note(loader.load(path, self.core.fork()), "error")
        torch = fs.in_site(table("audit")["torch"]) if "torch" in fs.distributions else []
        for path in (*torch, *also):
            self._note(loader.load(path, self.core), "error")
        done = {"bitsandbytes", *map(fs.owner, self.core.needs)}
        for wheel in fs.distributions.values():
            if wheel.libraries and wheel.name not in done:
                self._import(wheel)

    def findings(self) -> Iterator[tuple[str, Finding]]:
        """One finding for each wheel and subject, with the id of its check. An error hides a warning."""
        seen = set()
        for fault, severity in sorted(self._faults.items(), key=lambda item: item[1] != "error"):
            owner = self._fs.owner(fault.path)
            if (owner, fault.subject) not in seen:
                seen.add((owner, fault.subject))
                blames = tuple(dict.fromkeys((owner, *fault.also_blames)))
                optional = " It may be an optional part." if severity == "warning" else ""
                cause = f"{self._fs.shown(fault.path)} {fault.cause}{optional}"
                yield fault.check, Finding(severity, blames, cause, fault.fix)

    def _note(self, faults: list[LoadFault], severity: Severity) -> None:
        for fault in faults:
            if self._faults.get(fault) != "error":
                self._faults[fault] = severity

    def _import(self, wheel: Distribution) -> None:
        """A wheel fails if an essential file cannot load, or if none can and it has no way round that."""
        fs = self._fs
        essential = {path for path in wheel.libraries if listed("essential", fs.shown(path))}
        modules = [path for path in wheel.libraries if path in essential or _is_module(fs, path)]
        process = self.core
        outcomes = {}
        for path in modules or wheel.libraries:
            attempt = process.fork()
            outcomes[path] = self._loader.load(path, attempt)
            if not outcomes[path]:
                process = attempt
        self.by_wheel[wheel.name] = [path for path in process.needs if fs.owner(path) == wheel.name]
        # A wheel of libraries with no Python code, such as NVIDIA's, matters only through what links to it.
        has_python = any(path.endswith(".py") and not path.startswith("nvidia/") for path in wheel.files)
        unusable = bool(modules or has_python) and all(outcomes.values())
        unusable = unusable and not any(usage.is_dispensable(fs, wheel, path) for path in outcomes)
        for path, faults in outcomes.items():
            if faults and (unusable or path in essential or usage.is_always_imported(fs, path)):
                self._note(faults, "error")
            elif modules:
                self._note(faults, "warning")


def _standard_modules(fs: RootFs, python: str) -> list[str]:
    """The extension modules of a Python that envbuild installed. dpkg answers for those of Debian's."""
    folder, name = posixpath.split(fs.file(python) or "")
    if f"/{folder}" != f"{layout.PYTHON}/bin":
        return []
    modules = fs.glob(f"{layout.PYTHON[1:]}/lib/{name}/lib-dynload", "*.so")
    return [path for path in modules if not listed("optional_standard_modules", posixpath.basename(path))]


def _is_module(fs: RootFs, path: str) -> bool:
    """Whether Python could import this file."""
    name = posixpath.basename(path)
    if re.search(r"\.(cpython-[^.]+|abi3)\.so$", name):
        return True
    real = fs.file(path) if name.count(".") == 1 else None
    try:
        return real is not None and f"PyInit_{name.removesuffix('.so')}" in fs.elf(real).defined
    except Malformed:
        return False
