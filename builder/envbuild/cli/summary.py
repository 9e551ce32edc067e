"""What a command prints on standard output when it ends."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from envbuild.api.result import ImageInfo, Result
from envbuild.base.packages import STACK, requirement_name, stack_text
from envbuild.base.progress import human_size
from envbuild.model.profile import Profile, available

if TYPE_CHECKING:
    from envbuild.api.cache import CacheUsage
    from envbuild.api.list import Listed
    from envbuild.model.repair import Repair

_MOST_NAMED = 60


def show(result: Result, profile: Profile, verbose: bool = False) -> None:
    if result.report:
        from rich.console import Console

        from envbuild.reports.terminal import table

        Console().print(table(result.report))
        print()
    rows = [
        ("Profile", f"{profile.name} ({profile.hardware})"),
        ("Packages", _named(result, profile, verbose)),
    ]
    rows.append(("Changed", _changed(result, profile)))
    rows += [("Repaired", _repair(each)) for each in (result.repairs if verbose else result.new_repairs)]
    if result.folder:
        rows.append(("Lock", _lock(result, verbose)))
    if verbose:
        rows += [(note.kind.capitalize(), f"{note.package}: {note.text}") for note in result.notes]
    if result.image:
        rows += _image(result.image)
    rows.append(("Registry", result.reference or ""))
    if result.uploaded_bytes is not None:
        rows.append(("Uploaded", human_size(result.uploaded_bytes)))
    rows += result.facts.items()
    if result.verdict:
        by = f", by the {result.runner} runner" if result.runner else ""
        rows.append(("Verdict", result.verdict + by))
    if "Next" not in result.facts:
        rows.append(("Next", _next(result, profile)))
    columns([row for row in rows if row[1]])


def show_profiles(listed: Sequence["Listed"]) -> None:
    rows = [("PROFILE", "HARDWARE", "PYTHON", "CUDA", "STATE", "STACK")]
    for item in listed:
        stack = stack_text(item.packages, 3) or item.description
        rows.append((item.profile, item.hardware, item.python, item.cuda or "-", item.state, stack))
    columns(rows)


def show_cache(usage: "CacheUsage") -> None:
    from envbuild.base.pruning import KEPT, KINDS

    rows = [(kind, human_size(size), (KINDS | KEPT)[kind]) for kind, size in usage.sizes.items() if size]
    rows.append(("total", human_size(sum(usage.sizes.values())), str(usage.folder)))
    if usage.freed_bytes is not None:
        rows.append(("freed", human_size(usage.freed_bytes), ""))
    columns(rows)


def show_matrix(results: Sequence[dict[str, Any]]) -> None:
    from envbuild.reports.model import printable

    rows = [("PROFILE", "NODE", "RESULT", "CHECKS")]
    for data in results:
        counts = Counter(check["status"] for check in data.get("checks", ()))
        tally = ", ".join(f"{count} {status}" for status, count in counts.items())
        result = data.get("outcome", "error") if "error" in data else data["verdict"]
        rows.append((data["profile"], data.get("node") or "-", result, tally or "none ran"))
    print()
    columns(rows)
    for data in results:
        if data.get("differs"):
            print(printable(f"\n{data['node']} differs for {data['profile']}: {'; '.join(data['differs'])}"))
    attached = {x["profile"]: x["facts"]["Attached"] for x in results if "Attached" in x.get("facts", {})}
    for profile, text in attached.items():
        print(f"Attached for {profile}: {text}")


def _names(profile: Profile) -> list[str]:
    """Those of the stack first."""
    names = set(map(requirement_name, profile.packages))
    return [name for name in STACK if name in names] + sorted(names.difference(STACK))


def _named(result: Result, profile: Profile, verbose: bool) -> str:
    named = [f"{name} {result.packages[name]}" for name in _names(profile) if name in result.packages]
    if len(named) > _MOST_NAMED and not verbose:
        named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED} more"]
    return ", ".join(named)


def _changed(result: Result, profile: Profile) -> str:
    """Standard error has had a line for each move, and a repair has a row of its own."""
    repaired = {repair.package for repair in result.new_repairs}
    moved = [line for line in result.moved if line.split()[0] not in repaired]
    named = [line for line in moved if line.split()[0] in _names(profile)]
    others = len(moved) - len(named)
    if others:
        named.append(f"{others} {'pin' if others == 1 else 'pins'} that the profile does not name")
    return ", ".join(named)


def _repair(repair: "Repair") -> str:
    move = f"{repair.before} -> {repair.after}" if repair.before else f"{repair.after} added"
    return "".join(filter(str.isprintable, f"{repair.package} {move}, because {repair.cause}"))


def _lock(result: Result, verbose: bool) -> str:
    parts = [f"{result.folder}/", f"{len(result.packages)} Python packages"]
    if result.proven is not None:
        parts.append("proven to import" if result.proven else "not yet proven to import")
    if result.notes and not (verbose or result.image):
        parts.append("with notes that --verbose shows")
    return ", ".join(parts)


def _image(image: ImageInfo) -> list[tuple[str, str]]:
    size = f" ({human_size(image.size)}, {image.layers} layers)" if image.size else ""
    return [
        ("Image", f"{image.digest or image.id}{size}"),
        ("Docker", image.tag or ""),
        ("Archive", str(image.archive or "")),
    ]


def _next(result: Result, profile: Profile) -> str:
    name = profile.name if available().get(profile.name) == profile.path else shlex.quote(str(profile.path))
    if result.verdict == "failed":
        return f"apply the fix above, then: envbuild make {name}"
    if result.verdict == "built":
        return f"envbuild make {name} --require-hardware    (on a machine with {profile.hardware})"
    if result.verdict == "verified":
        return f"envbuild run {name} -- python train.py" if result.image else ""
    return f"envbuild smoke {name}" if result.image else f"envbuild make {name}"


def columns(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
