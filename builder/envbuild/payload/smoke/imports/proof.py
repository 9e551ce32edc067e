"""Runs the imports in one worker, so that what they share is loaded once."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import inventory
from ..process import IMPORT_ALLOWANCE, Pool, Worker, collect
from ..spec import Spec
from . import failures
from .failures import Failure, statement_of
from .installed import Installed

# Where a package has more lazy names than the first, up to the second are taken from its description.
_FEW_NAMES, _DESCRIBED_NAMES = 150, 20
# Projects leave these out of their files, and tell their users to install them along with torch.
_WITH_TORCH = ("torchvision", "torchaudio")


@dataclass(frozen=True)
class Request:
    packages: Sequence[str] = ()
    modules: Sequence[str] = ()  # Targets that must import
    own_code: Sequence[str] = ()  # Targets of the user's code. Those that no package has are only listed.
    doubted: Sequence[str] = ()  # More packages, whose binaries may not load
    folders: Sequence[str] = ()  # Unpacked wheels that stand in front of the installed ones


def request_for(spec: Spec, installed: Installed) -> Request:
    """What the profile names, and what else is locked although no other package asks for it."""
    locked = [name for name in spec.packages if name in installed]
    dependencies = {needed for name in locked for needed in installed.requirements(name)}
    # Only a GPU check uses triton, but a machine without one can still tell whether it imports.
    named = {*spec.requires, *inventory.JOB_STACK, "triton"}
    wanted = [name for name in locked if name in named or name not in {*dependencies, inventory.INSTALLER}]
    first = [name for name in inventory.JOB_STACK if name in wanted]
    return Request(list(dict.fromkeys([*first, *sorted(wanted)])), spec.imports)


@dataclass
class Proof:
    imported: list[str] = field(default_factory=list)  # The subjects that passed
    failures: list[Failure] = field(default_factory=list)  # The first of each subject
    not_run: list[Failure] = field(default_factory=list)  # They need what this machine lacks.
    optional: list[str] = field(default_factory=list)  # Parts that fail, and that their package works without
    undeclared: list[str] = field(default_factory=list)  # Modules of `own_code` that no package has


class Prover:
    def __init__(self, pool: Pool, environment: dict[str, str], timeout: float, gpu_is_away: bool) -> None:
        """`gpu_is_away` says that the profile has a GPU and this machine has none."""
        self._pool = pool
        self._environment = environment
        self._timeout = timeout
        self._gpu_is_away = gpu_is_away
        self._folders: Sequence[str] = ()
        self._worker: Worker | None = None
        self._confirmed: set[str] = set()
        self._proof = Proof()

    def prove(self, request: Request) -> Proof:
        self._folders = request.folders
        sys.path[:0] = request.folders
        self._installed = Installed()
        try:
            for package in dict.fromkeys([*request.packages, *request.doubted]):
                if package in self._installed:
                    self._record(package, self._package(package))
            for target in request.modules:
                failure, was_fresh, _ = self._attempt(statement_of(target), target)
                self._record(statement_of(target), self._confirm(failure, was_fresh))
            for target in request.own_code:
                self._own(target)
        finally:
            self._retire()
        return self._proof

    def _package(self, package: str) -> Failure | None:
        modules, main_parts = self._installed.modules(package)
        parts = []
        for module in modules:
            failure, was_fresh, lazy = self._attempt(package, module)
            if failure := self._confirm(failure, was_fresh):
                return failure
            parts += [f"{module}:{name}" for name in self._in_use(package, lazy)]
        classes = (
            set(re.findall(r"\b[A-Z]\w*[a-z]\w*", self._installed.description(package))) if parts else ()
        )
        for part in (*parts, *main_parts):
            is_advertised = part.partition(":")[2] in classes
            failure, was_fresh, _ = self._attempt(package, part)
            if failure and not failure.is_optional_part_of(package, is_advertised):
                failure = self._confirm(failure, was_fresh)
            if failure and not failure.is_optional_part_of(package, is_advertised):
                return failure
            if failure:
                self._proof.optional.append(part)
        return None

    def _in_use(self, package: str, names: list[str]) -> list[str]:
        if len(names) <= _FEW_NAMES:
            return names
        # A plain word of the prose may be a name by chance.
        code = r"(?:(?<=import )|(?<=\.)|\b(?=[A-Z]))\w+|\w+(?=\()"
        words = re.findall(code, self._installed.description(package))
        known = set(names)
        wanted = dict.fromkeys([*inventory.LAZY_PARTS.get(package, ()), *words])
        return [word for word in wanted if word in known][:_DESCRIBED_NAMES]

    def _own(self, target: str) -> None:
        failure, was_fresh, _ = self._attempt(statement_of(target), target)
        if failure and failure.absent_module not in (None, *_WITH_TORCH) and not failure.callers:
            self._proof.undeclared.append(str(failure.absent_module))
        elif failure:
            self._record(statement_of(target), self._confirm(failure, was_fresh))

    def _record(self, subject: str, failure: Failure | None) -> None:
        if failure is None:
            self._proof.imported.append(subject)
        elif failure.machine_lacks and (failure.machine_lacks != failures.GPU or self._gpu_is_away):
            self._proof.not_run.append(failure)
        else:
            self._proof.failures.append(failure)

    def _confirm(self, failure: Failure | None, was_fresh: bool) -> Failure | None:
        """An earlier import may be the cause, above all one that failed. So a new error is tried alone."""
        if failure and failure.callers and not was_fresh and failure.message not in self._confirmed:
            self._retire()
            failure = self._attempt(failure.subject, failure.target)[0]
        if failure:
            self._confirmed.add(failure.message)
        return failure

    def _attempt(self, subject: str, target: str) -> tuple[Failure | None, bool, list[str]]:
        """The failure, whether the worker had imported nothing before, and a module's lazy names."""
        was_fresh = self._worker is None
        if self._worker is None:
            self._worker = self._pool.start(self._environment)
            self._ask("use_first", self._folders)
        reply = self._ask("attempt", target)
        details = reply["details"]
        if "error" in details:
            return failures.of_error(subject, target, details["error"], self._installed), was_fresh, []
        if reply["status"] == "passed":
            hollow = failures.of_placeholder(subject, target, details["missed"], self._installed)
            return hollow, was_fresh, details.get("lazy", [])
        self._retire()
        crash = failures.of_crash(subject, target, reply["reason"], details.get("log", ""), self._installed)
        return crash, was_fresh, []

    def _ask(self, function: str, argument: object) -> dict[str, Any]:
        assert self._worker
        task = {"id": function, "function": f"importing:{function}", "arguments": [argument], "needs": []}
        self._worker.send({**task, "folder": str(self._pool.folder), "rank": 0, "device": "cpu"})
        reply = collect([self._worker], self._timeout * IMPORT_ALLOWANCE)
        self._pool.raise_if_stopped()
        return reply

    def _retire(self) -> None:
        if self._worker:
            self._pool.retire(self._worker)
        self._worker = None
