"""envbuild from a notebook's cell. Progress is printed, and a result shows itself as a table.

>>> from envbuild import notebook
>>> notebook.here()
"""

import codecs
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import envbuild
from envbuild.api.install_here import HereResult
from envbuild.api.result import Result
from envbuild.base.errors import EnvbuildError
from envbuild.base.files import PathLike
from envbuild.base.progress import Advance, Progress, human_size, ignore
from envbuild.model.session import ProfileRef

__all__ = ["bundle", "here", "install", "run"]


class _Printed(Progress):
    def note(self, text: str) -> None:
        print(text, flush=True)

    @contextmanager
    def bar(self, label: str, total_bytes: int) -> Iterator[Advance]:
        if total_bytes:
            self.note(f"{label} {human_size(total_bytes)}")
        yield ignore


def here(
    profile: ProfileRef | None = None,
    *,
    bundle: PathLike | None = None,
    output: PathLike | None = None,
    dry_run: bool = False,
    check: bool = True,
) -> HereResult:
    """Fits the stack to this kernel's torch. See `restart_needed` in the result."""
    return envbuild.install_here(
        profile,
        bundle=bundle,
        python=sys.executable,
        output=output,
        dry_run=dry_run,
        check=check,
        progress=_Printed(),
    )


def install(
    profile: ProfileRef | None, venv: PathLike, *, bundle: PathLike | None = None, check: bool = True
) -> Result:
    """Installs a whole lock beside the kernel, for `run`."""
    return envbuild.install(profile, venv, bundle=bundle, check=check, progress=_Printed())


def run(venv: PathLike, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> None:
    """Runs a command in the venv with its output in the cell. Raises if it fails, which stops "Run all"."""
    if status := envbuild.run_in_venv(venv, command, env=env, stdout=_to_cell(), stderr=_to_cell()):
        raise EnvbuildError(f"{command[0]} ended with status {status}.", "Its output is above.")


def bundle(profile: ProfileRef, output: PathLike) -> Result:
    """Packs a profile, or the lock that `here` saved, for a notebook with no internet."""
    return envbuild.make_bundle(profile, output, progress=_Printed())


def _to_cell() -> Callable[[bytes], None]:
    """A kernel's standard output takes only text, and a chunk may end within a character."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    return lambda data: print(decoder.decode(data), end="", flush=True)
