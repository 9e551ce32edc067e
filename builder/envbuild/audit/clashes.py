"""Wheels that write different bytes to one file, so that the last one installed wins."""

from collections import defaultdict
from collections.abc import Iterator

from envbuild.audit.rootfs import RootFs, listed
from envbuild.reports import Finding


def clash_findings(fs: RootFs) -> Iterator[Finding]:
    writers: dict[str, dict[str, str]] = defaultdict(dict)
    for wheel in fs.distributions.values():
        for path, digest in wheel.files.items():
            if digest:
                writers[path][wheel.name] = digest
    clashes: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for path, digests in writers.items():
        if len(digests) > 1 and len(set(digests.values())) > 1:
            clashes[tuple(sorted(digests))].append(path)
    for names, paths in clashes.items():
        serious = [path for path in paths if not listed("inert_files", path)]
        others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        yield Finding(
            "error" if serious else "warning",
            names,
            f"{' and '.join(names)} write different bytes to {min(serious or paths)}{others}.",
            "Keep only one of them, and drop whatever asks for the other.",
        )
