"""The command `cache`."""

from argparse import Namespace

import envbuild
from envbuild.base.errors import UsageError
from envbuild.cli.arguments import Commands
from envbuild.cli.outcome import Outcome


def register(commands: Commands) -> None:
    cache = commands.add("cache", "show the cache, or prune it", _cache)
    cache.add_argument("action", nargs="?", choices=["prune"], help="remove what no profile here needs")
    cache.add_argument("--all", action="store_true", help="prune all that no running command is using")


def _cache(arguments: Namespace) -> Outcome:
    from envbuild.cli.summary import show_cache

    if arguments.all and not arguments.action:
        raise UsageError("--all goes with prune.", "Run `envbuild cache prune --all`.")
    usage = envbuild.prune_cache(everything=arguments.all) if arguments.action else envbuild.cache_usage()
    if not arguments.json:
        show_cache(usage)
    return 0, vars(usage) | {"folder": str(usage.folder), "total_bytes": sum(usage.sizes.values())}
