"""Calls a package's build backend, as PEP 517 describes. It runs in the sandbox, on the image's Python."""

import importlib
import json
import os
import sys
import tarfile
import zipfile
from pathlib import Path
from typing import Any


def unpack(archive: Path, target: Path) -> None:
    folder = target.with_name("unpacked")
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            for member in zipped.infolist():
                path = zipped.extract(member, folder)
                if member.external_attr >> 16 & 0o100:
                    os.chmod(path, 0o755)
    else:
        with tarfile.open(archive) as tar:
            tar.extraction_filter = getattr(tarfile, "tar_filter", None)
            tar.extractall(folder)
    tops = [path for path in folder.iterdir() if path.is_dir() and path.name != "__MACOSX"]
    tops[0].rename(target)


def load_backend(name: str, paths: list[str]) -> Any:
    sys.path[:0] = map(os.path.abspath, paths)
    module, _, attributes = name.partition(":")
    backend = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    return backend


def main() -> None:
    work = Path.cwd()
    request = json.loads((work / "request.json").read_text())
    out = work / "out"
    os.umask(0o022)
    unpack(work / "archive", work / "source")
    os.chdir(work / "source" / request["subdirectory"])
    backend = load_backend(request["backend"], request["backend-path"])

    ask = getattr(backend, "get_requires_for_build_wheel", None)
    asked = ask() if ask else []
    if more := [line for line in asked if line not in request["requires"]]:
        (out / "requires.json").write_text(json.dumps(more))
    elif request["goal"] == "metadata" and hasattr(backend, "prepare_metadata_for_build_wheel"):
        backend.prepare_metadata_for_build_wheel(str(out))
    else:
        backend.build_wheel(str(out))


if __name__ == "__main__":
    main()
