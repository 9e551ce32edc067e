"""Enters the sandbox from a batch script: `IMAGE WORK GPUS NAME=VALUE... -- COMMAND...`."""

import platform
import sys
from pathlib import Path

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError, explained
from envbuild.compat.platforms import ARCHES
from envbuild.runtime.job import Job
from envbuild.runtime.sandbox import Sandbox


def main(image: str, work: str, gpus: str, *words: str) -> int:
    cut = words.index("--")
    env = dict(line.split("=", 1) for line in words[:cut])
    with explained(), Cache(Path(work)) as cache:
        sandbox = Sandbox(cache, ARCHES[platform.machine()])
        return sandbox.enter(Path(image), env, Job(words[cut + 1 :]), gpus == "1" and sandbox.has_gpu)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except EnvbuildError as error:
        sys.exit(f"envbuild: {error}")
