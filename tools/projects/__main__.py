"""The command: `PYTHONPATH=tools python -m projects FOLDER [NAME...]`."""

import argparse
import signal
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from bench.measure import ENVBUILD
from envbuild.base.errors import EnvbuildError, explained
from envbuild.base.files import absolute
from projects import listing, report
from projects.contenders import Contender, Envbuild, Uv
from projects.disk import Disk
from projects.results import Results
from projects.runs import Run
from projects.trial import INTERRUPTED


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "projects", description="Take real projects from their dependency file to their own imports."
    )
    add = parser.add_argument
    add("folder", type=absolute, metavar="FOLDER", help="holds projects.tsv and each project's tree")
    add("names", nargs="*", metavar="NAME", help="default all")
    add("--with", dest="tool", choices=("uv", "envbuild", "both"), default="envbuild")
    add("--locks-only", action="store_true", help="time the locks alone: warm caches, best of 3, one job")
    add("--table", action="store_true", help="run nothing, and print the table of the results so far")
    add("--again", action="store_true", help="also run the projects that have a result")
    add("--results", type=absolute, metavar="DIR", help="default FOLDER/.results")
    add("--cache", type=absolute, metavar="DIR", help="emptied when space is short; default FOLDER/.cache")
    add("--cache-gb", type=float, metavar="GB", help="also empty it before a project if it is larger")
    add("--envbuild", type=absolute, metavar="PATH", help="the program; default this Python's")
    add("--jobs", type=int, default=1, metavar="N", help="projects to run side by side")
    add("--minutes", type=float, default=30, help="the limit for a project with one tool; default 30")
    return parser.parse_intermixed_args(argv)


def _run(projects: Sequence[listing.Project], results: Results, options: argparse.Namespace) -> None:
    caches = options.cache or options.folder / ".cache"
    program = [options.envbuild] if options.envbuild else ENVBUILD
    every: list[Contender] = [Envbuild(program, caches), Uv(caches)]
    chosen = [contender for contender in every if options.tool in (contender.name, "both")]
    disk = Disk(caches, [contender.free_space for contender in reversed(every)], options.cache_gb)
    run = Run(chosen, disk, results, options.minutes * 60, options.locks_only, options.again)
    with ThreadPoolExecutor(1 if options.locks_only else options.jobs) as pool:
        try:
            list(pool.map(run.take, sorted(projects, key=listing.pinned_torch)))
        except BaseException:
            INTERRUPTED.set()
            raise


def main(argv: Sequence[str] | None = None) -> int:
    options = _arguments(argv)
    results = Results(options.results or options.folder / ".results")
    try:
        with explained():
            projects = listing.read(options.folder, options.names)
            if not options.table:
                _run(projects, results, options)
    except EnvbuildError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("Interrupted. The same command carries on from here.", file=sys.stderr)
        return 128 + signal.SIGINT
    print(report.table(projects, results))
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
