"""Downloads a lock's wheels and uploads each to a registry, with curl doing all the work."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from bench.measure import call
from envbuild.base.cache import Cache
from envbuild.model import lock_file
from envbuild.model.wheel import Wheel
from envbuild.net.http import Missing
from envbuild.net.packages.fetcher import CONNECTIONS, Fetcher


def main(project: Path, folder: Path, repository: str) -> None:
    host, _, name = repository.partition("/")
    wheels = lock_file.read(project / "images/subject/lock.toml")[0].wheels
    curl = ["curl", "--silent", "--fail", "--location"]

    def move(wheel: Wheel) -> None:
        for locate in fetcher.sources(wheel):
            with suppress(Missing):
                call([*curl, "--output", folder / wheel.file, locate()])
                break
        place = call([*curl, "-XPOST", "-w%header{location}", f"http://{host}/v2/{name}/blobs/uploads/"])
        call([*curl, "--upload-file", folder / wheel.file, f"{place}&digest=sha256:{wheel.sha256}"])

    with Cache(folder / "cache") as cache, Fetcher(cache) as fetcher, ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(move, sorted(wheels, key=lambda wheel: -wheel.size)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
