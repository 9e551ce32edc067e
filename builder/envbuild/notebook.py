"""envbuild from a notebook's cell. Progress is printed, and a result shows itself as a table.

>>> from envbuild import notebook
>>> notebook.here()
"""

import codecs
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape

from envbuild.api import install as installing
from envbuild.api.install import PathLike
from envbuild.api.install_here import HereResult, install_here
from envbuild.api.result import Result
from envbuild.base.errors import EnvbuildError
from envbuild.base.packages import STACK
from envbuild.base.progress import Advance, Progress, human_size, ignore
from envbuild.model.session import ProfileRef
from envbuild.reports.model import Check, printable

__all__ = ["bundle", "here", "html", "install", "run"]

_COLOURS = {"passed": "#2da44e", "verified": "#2da44e", "failed": "#e5534b", "error": "#e5534b"}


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
    return install_here(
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
    return installing.install(profile, venv, bundle=bundle, check=check, progress=_Printed())


def run(venv: PathLike, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> None:
    """Runs a command in the venv with its output in the cell. Raises if it fails, which stops "Run all"."""
    from envbuild.api.run import run_in_venv

    if status := run_in_venv(venv, command, env=env, stdout=_to_cell(), stderr=_to_cell()):
        raise EnvbuildError(f"{command[0]} ended with status {status}.", "Its output is above.")


def bundle(profile: ProfileRef, output: PathLike) -> Result:
    """Packs a profile, or the lock that `here` saved, for a notebook with no internet."""
    from envbuild.api.bundle import make_bundle

    return make_bundle(profile, output, progress=_Printed())


def html(result: Result) -> str:
    """The verdict and the facts, what went wrong, and every check behind a fold."""
    report = result.report
    stack = ", ".join(f"{name} {result.packages[name]}" for name in STACK if name in result.packages)
    rows = [("Profile", result.profile), ("Stack", stack)]
    rows += [("Verdict", report.verdict), ("Checks", report.summary)] if report else []
    rows += [("Image", result.image.digest or result.image.id)] if result.image else []
    rows += result.facts.items()
    if report is None:
        return _table((), rows)
    rows += [(finding.severity, f"{finding.cause} {finding.fix}") for finding in report.findings]
    rows += [("known limit", f"{limit.cause} {limit.fix}") for limit in report.limits]
    checks = sorted(report.checks, key=lambda check: check.status != "failed")
    table = _table(("Check", "Device", "Status", "Error of tolerance", "Reason"), map(_row, checks))
    opened = " open" if report.verdict == "failed" else ""
    return f"{_table((), rows)}<details{opened}><summary>All {len(checks)} checks</summary>{table}</details>"


def _row(check: Check) -> tuple[str, ...]:
    return check.id, check.device, check.status, check.measurement, check.reason


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["".join(_cell("th", text) for text in head)] if head else []
    lines += ["".join(_cell("td", text) for text in row) for row in rows if any(row[1:])]
    # These classes keep MathJax from reading the text between two dollar signs as a formula.
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def _cell(tag: str, text: str) -> str:
    colour = f";color:{_COLOURS[text]};font-weight:bold" if text in _COLOURS else ""
    return f'<{tag} style="text-align:left{colour}">{escape(printable(text))}</{tag}>'


def _to_cell() -> Callable[[bytes], None]:
    """A kernel's standard output takes only text, and a chunk may end within a character."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    return lambda data: print(decoder.decode(data), end="", flush=True)
