"""What a command prints on standard output when it ends."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from envbuild.api.result import ImageInfo, Result
from envbuild.base.packages import stack_text
from envbuild.base.progress import human_size
from envbuild.model.profile import Profile, available

if TYPE_CHECKING:
    from envbuild.api.cache import CacheUsage
    from envbuild.api.list import Listed


def show(result: Result, profile: Profile) -> None:
    if result.report:
        from rich.console import Console

        from envbuild.reports.terminal import table

        Console().print(table(result.report))
        print()
    rows = [("Profile", f"{profile.name} ({profile.hardware})"), ("Stack", stack_text(result.packages))]
    if result.folder:
        rows.append(("Lock", f"{result.folder}/, {len(result.packages)} Python packages"))
    if not result.image:
        rows += [(note.kind.capitalize(), f"{note.package}: {note.text}") for note in result.notes]
    else:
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
