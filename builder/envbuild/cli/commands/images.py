"""The commands `make`, `build`, `audit` and `smoke`."""

from argparse import Namespace

from envbuild.base.errors import UsageError
from envbuild.cli.arguments import BUILDING, CHECKING, Commands, calling
from envbuild.cli.outcome import Outcome


def register(commands: Commands) -> None:
    shared = ("profiles", "--runner", *BUILDING, *CHECKING)
    commands.add(
        "make", "lock, build and check an image", calling("make", "locked", "builder", "runner"), *shared
    )

    build = commands.add(
        "build",
        "build the image alone",
        calling("build", "locked", "builder", "load", "output"),
        "profile",
        *BUILDING,
    )
    build.add_argument("--load", action="store_true", help="give the image to Docker")
    build.add_argument("--output", "-o", metavar="FILE", help="write a tar that Docker and OCI tools read")

    about = "check the image's binaries against the hardware, with no GPU"
    audit = commands.add(
        "audit", about, calling("audit_profile", "locked", "builder", "gpu"), "profile", *BUILDING
    )
    audit.add_argument("--gpu", help="try another card")

    smoke = commands.add("smoke", "run the smoke suite", _smoke, "--runner", *BUILDING, *CHECKING)
    smoke.add_argument("profiles", nargs="*", metavar="PROFILE", help="a profile's name or path")
    smoke.add_argument("--all", action="store_true", help="every profile; on a cluster, all at once")
    smoke.add_argument(
        "--each-node", action="store_true", help="run on every matching node, and show any that differs"
    )
    smoke.add_argument("--dry-run", action="store_true", help="print the batch script or the manifest")
    smoke.add_argument("--python", metavar="EXE", help="check this environment instead of the image")
    smoke.add_argument("--only", action="append", default=[], metavar="GLOB", help="run just these checks")


def _smoke(arguments: Namespace) -> Outcome:
    from envbuild.runtime.runners import CLUSTERS

    if arguments.all == bool(arguments.profiles):
        raise UsageError("Name profiles, or give --all.", "As in: envbuild smoke cpu")
    if arguments.all and arguments.python:
        raise UsageError("One environment cannot be that of every profile.", "Name its profile.")
    remote = arguments.runner in CLUSTERS and arguments.builder == "native" and not arguments.python
    if (arguments.each_node or arguments.dry_run) and not remote:
        fix = "Add --runner slurm or --runner kubernetes, and leave out --python and --builder."
        raise UsageError("--each-node and --dry-run need a cluster.", fix)
    if arguments.all:
        from envbuild.model.profile import available

        arguments.profiles = list(available())
    if remote:
        from envbuild.cli.fleet import on_cluster

        return on_cluster(arguments)
    return calling("smoke", "locked", "builder", "runner", "python", "only")(arguments)
