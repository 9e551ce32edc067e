"""Running the Python of an unpacked image with no container: through that image's own loader."""

import os
import posixpath
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from envbuild.base.errors import EnvbuildError
from envbuild.compat.platforms import Arch
from envbuild.oci.tree import follow_in

_FIX = "Set ENVBUILD_CACHE_DIR to a disk that allows programs to run, or use --builder docker."
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "LC_ALL": "C",
    # The compiler frees its syntax tree after each module. Keeping those pages saves a tenth of its time.
    "GLIBC_TUNABLES": "glibc.malloc.top_pad=16777216:glibc.malloc.hugetlb=1",
}


@dataclass(frozen=True)
class Interpreter:
    root: Path
    path: str
    """Absolute, inside the image."""
    arch: Arch
    base: Path | None = None
    """The root that has the loader and glibc, if Python is in a layer of its own."""

    def run(self, code: str, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None) -> bytes:
        """What the code prints, unless that goes to `stdout`. It sees none of this machine's variables."""
        program = follow_in(self.root, self.path)
        prefix = posixpath.dirname(posixpath.dirname(program))
        multiarch = self.arch.library_dir
        places = (multiarch, multiarch.removeprefix("usr/"), "usr/lib64", "lib64", "lib")
        system = self.base or self.root
        loaders = (follow_in(system, f"{place}/{self.arch.loader}") for place in places)
        loader = next((path for path in loaders if (system / path).is_file()), None)
        if loader is None:
            raise EnvbuildError(
                "The base image has no glibc, which torch needs.", "Use one that is not Alpine."
            )
        # Relative, since the cache's own path may hold the colon that divides this list.
        way = os.path.relpath(system.resolve(), self.root.resolve())
        folders = [f"{way}/{follow_in(system, place)}" for place in (*places, "usr/lib")]
        libraries = ":".join([follow_in(self.root, f"{prefix}/lib"), *folders])
        command = [f"{way}/{loader}", "--inhibit-cache", "--library-path", libraries, f"./{program}"]
        try:
            result = subprocess.run(
                [*command, "-BSs", "-c", code],
                stdin=stdin or subprocess.DEVNULL,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self.root,
                env={"PYTHONHOME": prefix or ".", **_ENVIRONMENT},
                check=False,
            )
        except PermissionError as error:
            cause = f"The image's Python cannot run from {self.root}: {error.strerror}."
            raise EnvbuildError(cause, _FIX) from None
        if result.returncode:
            said = result.stderr.decode(errors="replace").strip()[-1000:]
            raise EnvbuildError(f"The image's Python ended with status {result.returncode}: {said}", _FIX)
        return result.stdout
