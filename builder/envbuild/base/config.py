"""The user's own settings: a TOML file, which environment variables outrank."""

import os
from pathlib import Path

from envbuild.base import tomlfile
from envbuild.base.errors import UsageError, suggest

FORMAT = 1
MAX_BYTES = 64 << 10
SETTINGS = {"registry": {"repository": "ENVBUILD_REGISTRY"}}
"""By section and key, the variable that outranks each setting."""
SITE = ("slurm", "kubernetes")
"""The sections that describe a cluster. The runners check what is in them."""


def path() -> Path:
    if named := os.environ.get("ENVBUILD_CONFIG"):
        return Path(named).expanduser()
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "envbuild/config.toml"


def setting(section: str, key: str) -> tuple[str, str]:
    """The value, and where it was set. A variable that is set but empty turns the file's value off."""
    variable = SETTINGS[section][key]
    if variable in os.environ:
        return os.environ[variable].strip(), variable
    return read().data.get(section, {}).get(key, "").strip(), str(path())


def read() -> tomlfile.TomlFile:
    place = path()
    if not place.exists():
        if os.environ.get("ENVBUILD_CONFIG"):
            raise UsageError(f"ENVBUILD_CONFIG names {place}, which does not exist.", "Correct or unset it.")
        return tomlfile.TomlFile(place, "", {})
    file = tomlfile.read(place, MAX_BYTES)
    sections = {name: section for name, section in file.data.items() if name not in SITE}
    if sections.pop("format", FORMAT) != FORMAT:
        raise file.error(f"this envbuild reads settings of format {FORMAT}.", "Upgrade envbuild.", "format")
    for name, section in sections.items():
        if name not in SETTINGS:
            raise file.error(f"there is no section {name!r}.", suggest(name, [*SETTINGS, *SITE]), name)
        if not isinstance(section, dict):
            fix = f'Write [{name}], and below it {next(iter(SETTINGS[name]))} = "...".'
            raise file.error(f"{name} is a section.", fix, name)
        for key, value in section.items():
            if key not in SETTINGS[name]:
                raise file.error(f"[{name}] has no setting {key!r}.", suggest(key, SETTINGS[name]), name, key)
            if not isinstance(value, str):
                raise file.error(f"{key} must be text.", "Put it in quotes.", name, key)
    return file
