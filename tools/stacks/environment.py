"""One virtual environment, synced to each stack in turn, so that torch is unpacked and compiled once."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from envbuild.base.errors import EnvbuildError
from envbuild.net.packages.settings import torch_index

PROBE = Path(__file__).with_name("probe.py")
PROBE_TIMEOUT_S = 900
PROBE_ENV = {
    "HF_HUB_OFFLINE": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
}


class Environment:
    def __init__(self, folder: Path, python: str, *, own_cache: bool) -> None:
        """With `own_cache`, downloads go under `folder` and vanish with it."""
        self._folder = folder
        self._python = folder / "venv" / "bin" / "python"
        links = ",".join(os.environ.get("PIP_FIND_LINKS", "").split())
        self._env = ({"UV_FIND_LINKS": links} if links else {}) | dict(os.environ)
        if own_cache:
            self._env["UV_CACHE_DIR"] = str(folder / "cache")
        self._uv("venv", "--no-project", "--python", python, folder / "venv")

    def _uv(self, *arguments: str | Path, stdin: str = "") -> str:
        done = subprocess.run(
            [find_uv_bin(), *arguments], input=stdin, env=self._env, text=True, capture_output=True
        )
        if done.returncode:
            raise EnvbuildError(done.stderr.strip())
        return done.stdout

    def sync(self, requirements: Sequence[str]) -> dict[str, str]:
        """Install exactly what `requirements` resolve to, and return those versions."""
        options: tuple[str | Path, ...] = ("--python", self._python, "--only-binary", ":all:", "-")
        if any(line.endswith("+cpu") for line in requirements) and "UV_FIND_LINKS" not in self._env:
            options += ("--find-links", f"{torch_index('cpu')}/torch/")
        pins = self._uv(
            "pip", "compile", "--no-header", "--no-annotate", *options, stdin="\n".join(requirements)
        )
        self._uv("pip", "sync", *options, stdin=pins)
        return dict(line.split("==") for line in pins.split())

    def probe(self, steps: Sequence[str]) -> dict[str, str | None]:
        """Each step that ran, with its error or None."""
        work = Path(tempfile.mkdtemp(dir=self._folder))
        result = work / "result.json"
        try:
            done = subprocess.run(
                [self._python, "-I", PROBE, result, *steps],
                cwd=work,
                env={**os.environ, **PROBE_ENV, "HF_HOME": str(work)},
                capture_output=True,
                text=True,
                timeout=PROBE_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise EnvbuildError(f"The probe did not finish in {PROBE_TIMEOUT_S} s.") from None
        if not result.exists():
            raise EnvbuildError(f"The probe did not start: {done.stderr.strip()}")
        outcome: dict[str, str | None] = json.loads(result.read_text())
        return outcome
