"""Running a source's build backend until it has all that it asks for."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from envbuild.base.errors import EnvbuildError
from envbuild.model.lock import Lock
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.resolve.sources import sandboxed
from envbuild.resolve.sources.contents import Contents
from envbuild.resolve.sources.sandboxed import Outcome
from envbuild.resolve.sources.source import Source

LockTools = Callable[[Sequence[str]], Sequence[Wheel]]
"""Locks build requirements to wheels, or raises UnsatisfiableError. They already carry the profile's pins."""

_MAX_ROUNDS = 12


class BuildError(EnvbuildError):
    """A package's own build code failed."""


@dataclass(frozen=True)
class Backend:
    session: Session
    bare: Lock
    lock_tools: LockTools

    def run(self, source: Source, contents: Contents, goal: str) -> Outcome:
        system = contents.build_system
        requires = list(map(str, system.get("requires", ["setuptools", "wheel"])))
        log = self.session.cache.entry("logs", f"{source.name}-{source.pin[:12]}.log")
        log.parent.mkdir(exist_ok=True)
        log.write_text("")
        for _ in range(_MAX_ROUNDS):
            request = {
                "goal": goal,
                "backend": system.get("build-backend", "setuptools.build_meta:__legacy__"),
                "backend-path": system.get("backend-path", []),
                "config-settings": {},
                "requires": requires,
            }
            lock = replace(self.bare, wheels=tuple(self.lock_tools(requires)))
            outcome = sandboxed.call(self.session, lock, source, request, {}, log)
            if not outcome.succeeded:
                break
            if not (asked := outcome.files("requires.json")):
                return outcome
            requires += json.loads(asked[0].read_text())
        raise BuildError(
            f"{source.label} did not build:\n{outcome.output.strip()[-3000:]}\nThe whole log is {log}.",
            "Add the tools and libraries that it needs to apt, or list a wheel's path in packages.",
        )
