"""Running a source's build backend until it has all that it needs."""

import json
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from envbuild.base.errors import EnvbuildError, UnsatisfiableError
from envbuild.model.lock import Lock
from envbuild.model.wheel import Wheel
from envbuild.resolve.sources import sandboxed, upstream
from envbuild.resolve.sources.contents import Contents
from envbuild.resolve.sources.debian_tools import missing_tools, searched_packages
from envbuild.resolve.sources.needs import Needs, declared, learned, recipe_for
from envbuild.resolve.sources.sandboxed import Outcome
from envbuild.resolve.sources.source import Source
from envbuild.resolve.sources.toolset import Toolset

METADATA, WHEEL = "metadata", "wheel"
_MAX_ROUNDS = 12
_SHOWN_LINES = 25
_BYTES_PER_JOB = 2 << 30
_SIGNS_OF_CUDA = re.compile(r"CUDA_HOME (environment variable is not set|does not exist)|/bin/nvcc'")
_OF_CUDA = {"nvcc", "cuda.h", "cuda_runtime.h", "cuda_runtime_api.h"}
_STACK = re.compile(r"(?m)^Traceback \(most recent call last\):\n(  .*\n)+")


class BuildError(EnvbuildError):
    """A package's own build code failed."""


@dataclass(frozen=True)
class Run:
    outcome: Outcome
    needs: Needs
    lock: Lock
    """What it ran in."""


def run(toolset: Toolset, source: Source, contents: Contents, goal: str, wheels: Sequence[Wheel] = ()) -> Run:
    """`wheels` are those that the result must work with."""
    session = toolset.session
    recipe = recipe_for(session.profile, source.name)
    locked = {wheel.name: wheel for wheel in wheels if wheel.name != source.name}
    pretended = {"SETUPTOOLS_SCM_PRETEND_VERSION": source.tag} if source.tag else {}
    env = {**_parallel_jobs(), **pretended, **recipe.env}
    log = session.cache.entry("logs", f"{source.name}-{source.pin[:12]}-{goal}.log")
    log.parent.mkdir(exist_ok=True)
    log.write_text("")

    needs = declared(contents, recipe)
    failure = None
    for _ in range(_MAX_ROUNDS):
        _check(source, needs)
        try:
            lock = toolset.lock(needs, locked)
        except UnsatisfiableError as error:
            cause = f"What {source.label} needs in order to build cannot be locked.\n{error.cause}"
            raise failure or BuildError(cause, _fix(source)) from None
        request = {
            "goal": goal,
            "backend": contents.build_system.get("build-backend", "setuptools.build_meta:__legacy__"),
            "backend-path": contents.build_system.get("backend-path", []),
            "requires": needs.requires,
        }
        outcome = sandboxed.call(session, lock, source, request, env, log)
        if asked := outcome.files("requires.json"):
            needs = needs.plus(map(str, json.loads(asked[0].read_bytes())))
            continue
        if outcome.succeeded and (outcome.files("*.whl") or outcome.files("*.dist-info/METADATA")):
            return Run(outcome, needs, lock)
        failure = _failure(source, outcome.output, log, has_own_base=bool(session.profile.base))
        more = _mended(toolset, needs, outcome.output, locked)
        if more == needs:
            break
        added = sorted({*more.requires, *more.apt} - {*needs.requires, *needs.apt})
        session.progress.note(f"The build of {source.name} also needs {', '.join(added)}")
        needs = more
    raise failure or BuildError(f"{source.label} keeps asking for more build requirements.", _fix(source))


def _mended(toolset: Toolset, needs: Needs, output: str, locked: Collection[str]) -> Needs:
    """With more, if the failure shows what would help."""
    if _lacks_cuda(output):
        return needs
    more, tools = learned(needs, output, locked), missing_tools(output)
    if toolset.session.profile.base:
        return replace(more, apt=needs.apt)
    if more == needs and tools:
        return needs.plus(apt=searched_packages(toolset.session, toolset.fetcher, tools[-1]))
    return more


def _lacks_cuda(output: str) -> bool:
    return bool(_SIGNS_OF_CUDA.search(output)) or not _OF_CUDA.isdisjoint(missing_tools(output)[-1:])


def _check(source: Source, needs: Needs) -> None:
    for line in needs.requires:
        try:
            is_usable = not Requirement(line).url
        except InvalidRequirement:
            is_usable = False
        if not is_usable:
            cause = f"{source.label} asks to be built with {line!r}, which is no release on an index."
            raise BuildError(cause, "Build its wheel yourself, and list that wheel's path in packages.")


def _failure(source: Source, output: str, log: Path, has_own_base: bool) -> BuildError:
    tools = missing_tools(output)
    if _lacks_cuda(output):
        refusal = upstream.no_toolchain(source)
        return BuildError(f"{refusal.cause} The log is {log}.", refusal.fix)
    tail = "\n".join(
        f"  {line[:300]}" for line in _STACK.sub("", output).strip().splitlines()[-_SHOWN_LINES:]
    )
    cause = f"{source.label} did not build. Its log, {log}, ends:\n{tail}"
    if not tools:
        return BuildError(cause, _fix(source))
    fix = f'Name the Debian package that has it under [builds.{source.name}], as in apt = ["NAME"].'
    return BuildError(
        f"{cause}\nThe build lacks {tools[-1]}.", "Add it to the base." if has_own_base else fix
    )


def _fix(source: Source) -> str:
    return (
        f"Pin another version, give what it needs under [builds.{source.name}] as requires, apt or env, "
        "or list a wheel's path in packages. A build has no network."
    )


def _parallel_jobs() -> dict[str, str]:
    """As many as there are processors, and as memory allows."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    jobs = str(max(1, min(os.cpu_count() or 1, memory // _BYTES_PER_JOB)))
    return {"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs, "MAKEFLAGS": f"-j{jobs}"}
