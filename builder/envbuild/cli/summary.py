"""What a command prints on standard output when it ends."""

import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from envbuild.api.result import ImageInfo, Result
from envbuild.base.packages import STACK
from envbuild.base.progress import human_size
from envbuild.model.profile import Profile, available

if TYPE_CHECKING:
    from envbuild.api.cache import CacheUsage
    from envbuild.api.list import Listed


def show(result: Result, profile: Profile) -> None:
    if result.report:
        from rich.console import Console

        from envbuild.reports import table

        Console().print(table(result.report))
        print()
    rows = [("Profile", f"{profile.name} ({profile.hardware})"), ("Stack", _stack(result.packages))]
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
        rows.append(
            ("Verdict", result.verdict + (f", by the {result.runner} runner" if result.runner else ""))
        )
    if "Next" not in result.facts:
        rows.append(("Next", _next(result, profile)))
    columns([row for row in rows if row[1]])


def show_profiles(listed: Sequence["Listed"]) -> None:
    rows = [("PROFILE", "HARDWARE", "PYTHON", "CUDA", "STATE", "STACK")]
    for item in listed:
        stack = _stack(item.packages, 3) or item.description
        rows.append((item.profile, item.hardware, item.python, item.cuda or "-", item.state, stack))
    columns(rows)


def show_cache(usage: "CacheUsage") -> None:
    from envbuild.api.cache import KEPT, KINDS

    rows = [(kind, human_size(size), (KINDS | KEPT)[kind]) for kind, size in usage.sizes.items() if size]
    rows.append(("total", human_size(sum(usage.sizes.values())), str(usage.folder)))
    if usage.freed_bytes is not None:
        rows.append(("freed", human_size(usage.freed_bytes), ""))
    columns(rows)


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


def _stack(packages: Mapping[str, str], most: int = len(STACK)) -> str:
    return ", ".join(f"{name} {packages[name]}" for name in STACK[:most] if name in packages)


def columns(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
