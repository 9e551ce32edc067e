"""The files that envbuild puts inside an environment: the smoke suite and the guards.

Their sources are read as data. Importing them would need torch.
"""

import io
import stat
import zipfile
from pathlib import Path

_SOURCES = Path(__file__).parents[1] / "payload"
_SHEBANG = b"#!/usr/bin/env python3\n"
_SUITE_MAIN = b"import sys\n\nfrom envbuild_smoke.cli import main\n\nsys.exit(main())\n"
_GUARDS_PTH = b"import _envbuild_guards; _envbuild_guards.install()\n"


def suite() -> bytes:
    """The smoke suite as one executable zipapp. The same sources give the same bytes."""
    files = {"__main__.py": _SUITE_MAIN, **_package("smoke", "envbuild_smoke")}
    output = io.BytesIO()
    output.write(_SHEBANG)
    with zipfile.ZipFile(output, "w", zipfile.ZIP_STORED) as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
            member.create_system = 3  # Unix, whatever the host is
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(member, content)
    return output.getvalue()


def guards() -> dict[str, bytes]:
    """The guards' files, by their path under site-packages. They are the same for every profile."""
    return {"_envbuild_guards.pth": _GUARDS_PTH, **_package("guards", "_envbuild_guards")}


def _package(folder: str, name: str) -> dict[str, bytes]:
    root = _SOURCES / folder
    paths = sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py"))
    return {f"{name}/{path}": (root / path).read_bytes() for path in paths}
