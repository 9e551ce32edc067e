"""The lock that an install in place saves: the wheels that it added, and what they went on top of."""

from pathlib import Path

import tomlkit

from envbuild.base import files, tomlfile
from envbuild.base.errors import UsageError
from envbuild.environments.portable.recipe import Recipe
from envbuild.model.lock_file import MARK, MAX_BYTES

FORMAT = 1
NAME = "here.lock.toml"
_KEY = "here-format"


def dumps(recipe: Recipe) -> str:
    return f"# {MARK} install --here.\n" + tomlkit.dumps({_KEY: FORMAT, **recipe.to_data()})


def is_one(path: Path) -> bool:
    """Tells such a lock from a profile, whatever the file is called."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return any(line.startswith(_KEY.encode()) for line in file.read(files.CHUNK).splitlines())


def read(path: Path) -> Recipe:
    file, fix = tomlfile.read(path, MAX_BYTES), "Run `envbuild install --here` again to save a new one."
    if file.data.get(_KEY) != FORMAT:
        raise file.error(f"this is not a lock of format {FORMAT}.", "Upgrade envbuild.", _KEY)
    try:
        return Recipe.parse({"platform": {}} | file.data)
    except ValueError as error:
        raise UsageError(f"{path}: {error}.", fix) from None
