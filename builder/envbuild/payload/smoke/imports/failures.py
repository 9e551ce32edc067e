"""Which packages a failed import involves, and whether it shows a fault of theirs."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from ..spec import normalise
from .installed import Installed

GPU = "a GPU"
_MACHINE_LACKS = {
    GPU: r"no NVIDIA driver|libcuda\.so|libnvidia-|libnvcuvid|NVML ?Error|0 active drivers|cuDeviceGetCount"
    r"|CUDA driver version is insufficient|no CUDA-capable device|cudaErrorInsufficientDriver"
    r"|\b(needs?|requires?|only works on|cannot find any|no) [\w ,]{0,30}(GPU|accelerator)"
    r"|CUDA (is )?(not available|unavailable)|not compiled with CUDA",
    "a display": r"(?-i:\bDISPLAY\b)|display name|\bX (server|connection)|connect to display",
    "the network": r"name resolution|Name or service not known|Network is unreachable|offline ?mode",
}
# These stood in every environment once, so no package thought of declaring them.
_ONCE_EVERYWHERE = ("pkg_resources", "distutils")


@dataclass
class Failure:
    subject: str  # The package that was being proven, or the statement of a target that stands alone
    target: str
    statement: str
    message: str
    log: str = ""
    lacks: str | None = None  # The package that does not have what was asked of it
    callers: list[str] = field(default_factory=list)  # Those whose code was running, the innermost first
    named: list[str] = field(default_factory=list)  # Those that the message names
    dependencies: list[str] = field(default_factory=list)  # Of the innermost caller, with its optional ones
    absent_module: str | None = None  # One that no package has
    system_files: list[str] = field(default_factory=list)
    machine_lacks: str | None = None
    deliberate: bool = False

    def is_optional_part_of(self, package: str, is_advertised: bool) -> bool:
        """Whether a part of the package fails only for want of an extra, or between its own modules.

        One that the package's description names may lack only what an extra declares, or the code asks for.
        """
        if self.absent_module:
            top = normalise(self.absent_module.partition(".")[0]).strip("-")
            is_declared = self.deliberate or any(top in name or name in top for name in self.dependencies)
            return self.absent_module not in _ONCE_EVERYWHERE and (is_declared or not is_advertised)
        if self.machine_lacks:
            return True
        if re.search(r"\d\.\d", self.message) and set(self.named) - set(self.callers[:1]):
            return False  # It objects to the version of another package.
        is_own = set(self.callers) <= {package} and self.lacks in (None, package)
        is_refusal = self.deliberate and self.message.startswith(("ImportError", "ModuleNotFoundError"))
        return is_refusal or (is_own and (self.deliberate or self.lacks == package))


def statement_of(target: str) -> str:
    module, _, name = target.partition(":")
    return f"from {module} import {name}" if name else f"import {module}"


def of_error(subject: str, target: str, error: dict[str, Any], installed: Installed) -> Failure:
    """`error` is a worker's evidence."""
    message = error["message"]
    callers = list(dict.fromkeys(filter(None, map(installed.owner, error["files"]))))
    lacks = installed.owner(error["lacking_file"] or "")
    needs = (what for what, signs in _MACHINE_LACKS.items() if re.search(signs, message, re.IGNORECASE))
    sought = [file for file, seeker in error["sought"] if installed.owner(seeker) in callers[:1]]
    return Failure(
        subject,
        target,
        statement_of(target),
        message,
        error["log"],
        lacks,
        callers,
        installed.named_in(message),
        installed.requirements(callers[0], optional=True) if callers else [],
        None if lacks else error["absent_module"],
        [*error["libraries"], *sought],
        None if lacks else next(needs, None),
        error["deliberate"],
    )


def of_placeholder(
    subject: str, target: str, missed: list[list[str]], installed: Installed
) -> Failure | None:
    """An import that got by without a module, although it requires a package of that name, which is empty."""
    for module, seeker in missed:
        package = normalise(module)
        if package in installed and not installed.has_code(package):
            asker = installed.owner(seeker)
            if asker and package in installed.requirements(asker):
                message = f"no module {module}: {asker} requires that package, and it is only a placeholder"
                return Failure(subject, target, statement_of(target), message, "", package, [asker])
    return None


def of_crash(subject: str, target: str, reason: str, log: str, installed: Installed) -> Failure:
    """faulthandler's log has the innermost frame first."""
    error = dict.fromkeys(("lacking_file", "absent_module", "deliberate"))
    files = re.findall(r'File "([^"]+)"', log)
    evidence = {**error, "message": reason, "log": log, "files": files, "libraries": [], "sought": []}
    return of_error(subject, target, evidence, installed)
