"""What a cluster calls things, from the user's settings file. Profiles never hold any of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from envbuild.base import config, tomlfile
from envbuild.base.errors import UsageError, suggest
from envbuild.compat import find_gpu
from envbuild.model.profile import Profile


@dataclass(frozen=True)
class Site:
    gpus: Mapping[str, str] = field(default_factory=dict)
    """The site's name for each card."""
    cpus: int = 2
    memory_gb: float = 0
    run_minutes: float = 30
    wait_minutes: float = 60

    def megabytes(self, gpus: int) -> int:
        """The suite has a process for each device."""
        return max(1, round(1024 * (self.memory_gb or 6 + 4 * gpus)))


@dataclass(frozen=True)
class SlurmSite(Site):
    partition: str = ""
    account: str = ""
    constraint: str = ""
    options: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    through: str = ""


@dataclass(frozen=True)
class KubernetesSite(Site):
    context: str = ""
    namespace: str = ""
    pull_secret: str = ""
    runtime_class: str = ""
    gpu_label: str = "nvidia.com/gpu.product"
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    autoscale: bool = False


S = TypeVar("S", bound=Site)
_THROUGH = ("apptainer", "sandbox")
_MOST = 1_000_000


def load(kind: type[S], section: str, profile: Profile) -> S:
    """`[SECTION.profiles.NAME]` outranks `[SECTION]`. Every profile's table is checked."""
    file = config.read()
    shared = dict(_table(file, file.data.get(section, {}), section))
    profiles = _table(file, shared.pop("profiles", {}), section, "profiles")
    values = _values(file, kind, shared, section)
    own = {name: _values(file, kind, table, section, "profiles", name) for name, table in profiles.items()}
    for key, value in own.get(profile.name, {}).items():
        values[key] = values.get(key, {}) | value if isinstance(value, dict) else value
    return kind(**values)


def _table(file: tomlfile.TomlFile, value: object, *trail: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise file.error(f"{trail[-1]} is a section.", f"Write [{'.'.join(trail)}].", *trail)
    return value


def _values(file: tomlfile.TomlFile, kind: type[Site], table: object, *trail: str) -> dict[str, Any]:
    types = {item.name.replace("_", "-"): item.type for item in fields(kind)}
    values = {}
    for key, value in _table(file, table, *trail).items():
        if key not in types:
            raise file.error(f"[{trail[0]}] has no setting {key!r}.", suggest(key, types), *trail, key)
        try:
            values[key.replace("-", "_")] = _checked(key, value, types[key])
        except UsageError as error:
            raise file.error(error.cause, error.fix, *trail, key) from None
    return values


def _checked(key: str, value: Any, kind: object) -> Any:
    if kind is bool:
        _require(isinstance(value, bool), key, "true or false", "true")
    elif kind in (int, float):
        number = "a whole number" if kind is int else "a number"
        in_range = type(value) in (int, kind) and 0 < value <= _MOST
        _require(in_range, key, f"{number} above 0, and at most {_MOST}", "4")
    elif kind is str:
        _require(_is_line(value), key, "one line of text", '"name"')
        value = value.strip()
        if key == "through" and value not in _THROUGH:
            raise UsageError(f"{key} cannot be {value!r}.", suggest(value, _THROUGH))
    elif kind == tuple[str, ...]:
        _require(isinstance(value, list) and all(map(_is_line, value)), key, "a list of lines", '["..."]')
        value = tuple(map(str.strip, value))
        if key == "options":
            _require(all(x.startswith("--") for x in value), key, "long options", '["--qos=short"]')
    else:
        texts = isinstance(value, dict) and all(map(_is_line, value.values()))
        _require(texts, key, "a table of texts, with any dotted name in quotes", '{ "name" = "value" }')
        value = {find_gpu(name).name if key == "gpus" else name: x.strip() for name, x in value.items()}
    return value


def _is_line(value: object) -> bool:
    return isinstance(value, str) and value.isprintable()


def _require(holds: bool, key: str, what: str, example: str) -> None:
    if not holds:
        raise UsageError(f"{key} must be {what}.", f"Write it as in: {key} = {example}")
