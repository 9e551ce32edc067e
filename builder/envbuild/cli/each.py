"""Doing one command for each profile on the command line, and showing how it went."""

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild.api.result import Result
from envbuild.base import files
from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.cli import summary
from envbuild.cli.outcome import Outcome, complain
from envbuild.compat.platforms import runs_here
from envbuild.model.profile import Profile
from envbuild.model.session import load_profile

if TYPE_CHECKING:
    from envbuild.reports import Report

_WORST_FIRST = ("failed", "built", "verified")


def for_each(arguments: Namespace, work: Callable[[Profile], Result]) -> Outcome:
    """Every profile is read first, so a slip in the last name costs no time. A failure stops only its own."""
    names = arguments.profiles if "profiles" in arguments else [arguments.profile]
    judged, everything = "require_hardware" in arguments, getattr(arguments, "all", False)
    outcomes, reports = [], []
    for profile in distinct(names):
        if everything and arguments.runner != "docker" and not runs_here(profile.hardware.arch):
            print(f"Leaving out {profile.name}, which is for another processor", file=sys.stderr)
            continue
        try:
            result = work(profile)
        except EnvbuildError as error:
            outcomes.append(refused(profile.name, error, judged))
            continue
        if not arguments.json:
            summary.show(result, profile, arguments.verbose)
        if result.report:
            reports.append(result.report)
        outcomes.append(finished(arguments, result))
    if judged:
        write_reports(arguments, reports)
    if everything and not arguments.json:
        summary.show_matrix([data for _, data in outcomes])
    return outcomes[0] if len(names) == 1 else together(outcomes, judged)


def finished(arguments: Namespace, result: Result) -> Outcome:
    bad = ("failed", "built") if getattr(arguments, "require_hardware", False) else ("failed",)
    return int(result.verdict in bad), result.to_json()


def refused(profile: str, error: EnvbuildError, judged: bool) -> Outcome:
    data = {"profile": profile}
    if judged:
        data["verdict"] = "failed"
    if hasattr(error, "outcome"):  # Of a cluster's job
        data["outcome"] = error.outcome
    return error.exit_status, data | complain(error)


def together(outcomes: Sequence[Outcome], judged: bool) -> Outcome:
    rows = [data for _, data in outcomes]
    verdict = {"verdict": min((data["verdict"] for data in rows), key=_WORST_FIRST.index)} if judged else {}
    return max(status for status, _ in outcomes), {**verdict, "results": rows}


def distinct(names: Sequence[str]) -> list[Profile]:
    profiles: dict[str, Profile] = {}
    for profile in map(load_profile, names):
        first = profiles.setdefault(profile.name, profile)
        if not first.path.samefile(profile.path):
            raise UsageError(f"{first.path} and {profile.path} would share one lock.", "Rename one of them.")
    return list(profiles.values())


def write_reports(arguments: Namespace, gathered: Sequence["Report"]) -> None:
    from envbuild.reports.junit_xml import junit
    from envbuild.reports.markdown import matrix

    for path, write in ((arguments.junit, junit), (arguments.markdown, matrix)):
        if path:
            files.write(Path(path), write(gathered).encode())
