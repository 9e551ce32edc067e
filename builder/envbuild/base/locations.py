"""Where profiles, locks and the cache are."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def shipped(folder: str) -> Path:
    """The built-in `profiles` or `images`, in a wheel or in a checkout."""
    in_wheel = _PACKAGE / "_shipped"
    return (in_wheel if in_wheel.is_dir() else _PACKAGE.parents[1]) / folder


def outputs(profile_name: str) -> Path:
    return Path("images") / profile_name


def lock_folders(profile_name: str) -> tuple[Path, Path]:
    """Where a profile's lock is looked for: in the project, then among the built-in ones."""
    return outputs(profile_name), shipped("images") / profile_name


def cache_root() -> Path:
    if configured := os.environ.get("ENVBUILD_CACHE_DIR"):
        return Path(configured).expanduser().resolve()
    import platformdirs

    return platformdirs.user_cache_path("envbuild").resolve()
