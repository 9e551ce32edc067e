"""The results as a Markdown table, with totals."""

from collections.abc import Sequence
from statistics import median

from projects.listing import Project
from projects.results import BUILT, LOCKED, TIMED_OUT, Result, Results

_TOOLS = ("uv", "envbuild")
_HEAD = ("Project", "uv", "envbuild", "Repairs", "uv's lock", "envbuild's lock")


def table(projects: Sequence[Project], results: Results) -> str:
    reachable = [project for project in projects if not project.out_of_reach]
    others = [project for project in projects if project.out_of_reach]
    rows = [_row(project, results) for project in reachable]
    rows.append(_totals("**Total**", reachable, results))
    if others:
        rows += [_row(project, results) for project in others]
        rows.append(_totals("**Total of all**", projects, results))
    lines = [_line(_HEAD), "|---" * len(_HEAD) + "|", *map(_line, rows)]
    ratios = [ours / theirs for theirs, ours in _lock_times(projects, results)]
    if ratios:
        times = f"{median(ratios):.1f} times as long as uv at the median, and {max(ratios):.1f} at most"
        lines += ["", f"To lock, envbuild takes {times}."]
    if others:
        lines += ["", "Out of reach:", "", *(f"- {each.name}: {each.out_of_reach}" for each in others)]
    return "\n".join(lines)


def summary(result: Result | None) -> str:
    if result is None:
        return "not run"
    if result.outcome != BUILT or result.imports is None:
        last_step = next((step for step in reversed(result.seconds) if step != "imports"), "")
        return result.outcome if result.outcome == LOCKED else f"{result.outcome} at `{last_step}`"
    failed, absent = len(result.imports.failed), len(result.imports.not_installed)
    text = f"built, {failed} of {failed + result.imports.passed} imports fail" if failed else "works"
    return f"{text} ({absent} not installed)" if absent else text


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _row(project: Project, results: Results) -> list[str]:
    theirs, ours = (results.read(project.name, tool) for tool in _TOOLS)
    repairs = ", ".join(map(_repair, ours.repairs)) if ours else ""
    seconds = (_lock_time(project, tool, results) for tool in _TOOLS)
    times = ("" if each is None else f"{each:.2f} s" for each in seconds)
    return [project.name, summary(theirs), summary(ours), repairs, *times]


def _repair(repair: dict[str, str | None]) -> str:
    if repair["from"]:
        return f"{repair['package']} {repair['from']} to {repair['to']}"
    return f"{repair['package']} added"


def _totals(label: str, projects: Sequence[Project], results: Results) -> list[str]:
    """The times are those of the projects that both tools lock."""
    theirs, ours = ([results.read(project.name, tool) for project in projects] for tool in _TOOLS)
    repairs = sum(len(result.repairs) for result in ours if result)
    times = [f"{sum(column):.2f} s" for column in zip(*_lock_times(projects, results), strict=True)]
    return [label, _score(theirs), _score(ours), str(repairs), *(times or ["", ""])]


def _score(found: Sequence[Result | None]) -> str:
    text = f"{sum(result.works for result in found if result)} of {len(found)} work"
    undecided = sum(result is None or result.outcome == TIMED_OUT for result in found)
    return f"{text}, {undecided} not finished" if undecided else text


def _lock_time(project: Project, tool: str, results: Results) -> float | None:
    result = results.read(project.name, tool, locks_only=True)
    return result.seconds["lock"] if result and result.outcome == LOCKED else None


def _lock_times(projects: Sequence[Project], results: Results) -> list[tuple[float, float]]:
    pairs = ([_lock_time(project, tool, results) for tool in _TOOLS] for project in projects)
    return [(theirs, ours) for theirs, ours in pairs if theirs and ours]
