"""The commands `list`, `init` and `lock`."""

from argparse import Namespace

import envbuild
from envbuild.cli.arguments import Commands, calling, options
from envbuild.cli.outcome import Outcome


def register(commands: Commands) -> None:
    commands.add("list", "show the profiles, and how far each is verified", _list)

    init = commands.add("init", "write a profile, by default for this machine", _init)
    init.add_argument("name", metavar="NAME")
    init.add_argument("--gpu", help='a card, such as T4 or "NVIDIA A100-SXM4-40GB"')
    init.add_argument("--count", type=int, help="how many GPUs")
    init.add_argument("--cuda", help="the CUDA build of torch (default: the newest that fits)")
    init.add_argument("--driver", help="the oldest driver that must work")
    init.add_argument(
        "--cpu", nargs="?", const="avx2", help="avx2, xeon or arm64; without --gpu, a CPU profile"
    )
    init.add_argument("--python", help="3.10 to 3.14 (default: the project's, else 3.11)")
    init.add_argument(
        "--from",
        dest="source",
        action="append",
        metavar="PATH",
        help="a project's folder, or its requirements file, pyproject.toml, setup.py, environment.yml, "
        "Pipfile or lock file; can be repeated",
    )
    for kind, about in (("extra", "an extra"), ("group", "a dependency group")):
        init.add_argument(
            f"--{kind}",
            dest=f"{kind}s",
            action="append",
            default=[],
            metavar="NAME",
            help=f"also take {about} of the project; can be repeated",
        )

    lock = commands.add(
        "lock",
        "write the lock and the Dockerfile",
        calling("lock_profile", "upgrade", "upgrade_packages", "check", "prove"),
        "profiles",
    )
    lock.add_argument("--upgrade", "-U", action="store_true", help="move every pin to the newest that works")
    lock.add_argument(
        "--upgrade-package",
        "-P",
        dest="upgrade_packages",
        action="append",
        default=[],
        metavar="NAME",
        help="move one pin; `envbuild` is the smoke suite and the guards in the image",
    )
    lock.add_argument("--check", action="store_true", help="write nothing; exit 1 if anything is out of date")
    lock.add_argument(
        "--prove",
        action="store_true",
        help="also import what the profile names, and repair the lock where that fails",
    )


def _list(arguments: Namespace) -> Outcome:
    from envbuild.cli.summary import show_profiles

    listed = envbuild.list_profiles()
    if not arguments.json:
        show_profiles(listed)
    return 0, {"profiles": list(map(vars, listed))}


def _init(arguments: Namespace) -> Outcome:
    keywords = options(
        arguments, "gpu", "count", "cuda", "driver", "cpu", "python", "source", "extras", "groups"
    )
    profile = envbuild.init(arguments.name, **keywords)
    if not arguments.json:
        print(f"Wrote {profile.path} for {profile.hardware}.\nNext: envbuild make {profile.name}")
    return 0, {
        "profile": profile.name,
        "path": str(profile.path),
        "hardware": str(profile.hardware),
        "read": list(map(str, profile.read)),
        "left_out": list(map(vars, profile.left_out)),
        "notes": list(profile.notes),
    }
