"""Validation of one profile file. Lists become dicts, so that a child can override one item."""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from envbuild import compat
from envbuild.base.credentials import is_credential
from envbuild.base.errors import UsageError, suggest
from envbuild.base.text import read_text
from envbuild.base.tomlfile import TomlFile
from envbuild.model.profile.model import CPUS, FORMAT
from envbuild.model.profile.packages import (
    Package,
    read_constraint,
    read_package,
    read_requirement,
    read_tool,
)

Settings = dict[str, Any]
FieldReader = Callable[[Any], Any]

_MAX_SCRIPT_BYTES = 1 << 20
_KINDS: dict[type, str] = {dict: "a table", list: "a list", str: "text"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class _Mistake(UsageError):
    """An error, with the trail of keys and list items that leads to it."""

    def __init__(self, error: UsageError, step: str) -> None:
        super().__init__(error.cause, error.fix)
        self.trail: list[str] = [step, *error.trail] if isinstance(error, _Mistake) else [step]


@contextmanager
def _at(step: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise _Mistake(error, step) from None


def read_settings(file: TomlFile) -> Settings:
    readers: dict[str, FieldReader] = {
        "format": _format,
        "description": lambda value: _line(" ".join(_typed(value, str, 'text, as in "Two T4s"').split())),
        "extends": _line,
        "python": _python,
        "base": _base,
        "packages": lambda value: _packages(value, file.path.parent),
        "builds": _builds,
        "constraints": _constraints,
        "imports": lambda value: _imports(value, file.path.parent),
        "pytorch-index": lambda value: _typed(value, bool, "true or false"),
        "apt": _apt,
        "checks": lambda value: _checks(value, file.path.parent),
        "hardware": lambda value: _table(value, _HARDWARE, elsewhere=readers),
        "env": lambda value: _env(value, elsewhere=readers),
        "rules": _rules,
        "waive": lambda value: {rule: _line(why) for rule, why in _typed(value, dict, "a table").items()},
    }
    if not file.data:
        raise file.error("the profile is empty.", 'Start from a built-in one: extends = "cpu".')
    try:
        if "format" in file.data:  # First, because a later format may have keys that this one lacks.
            _table({"format": file.data["format"]}, readers)
        return _table(file.data, readers, elsewhere=_HARDWARE)
    except _Mistake as mistake:
        raise file.error(mistake.cause, mistake.fix, *mistake.trail) from None


def read_hardware(options: Mapping[str, object]) -> Settings:
    """The same checks, for hardware that is given on the command line."""
    try:
        return _table(dict(options), _HARDWARE)
    except _Mistake as mistake:
        raise UsageError(f"--{mistake.trail[0]}: {mistake.cause}", mistake.fix) from None


def _table(value: Any, readers: Mapping[str, FieldReader], elsewhere: Container[str] = ()) -> Settings:
    settings: Settings = {}
    for typed, item in _typed(value, dict, "a table, as in [hardware]").items():
        key = typed.strip().lower().replace("_", "-")
        with _at(typed):
            if key in settings:
                raise UsageError(f"{key} is given twice.", "Keep one.")
            if key not in readers:
                move = "Move it under [hardware]." if key in _HARDWARE else "Move it above the first [table]."
                fix = move if key in elsewhere else suggest(key, readers)
                raise UsageError(f"unknown key {typed!r}.", fix)
            settings[key] = readers[key](item)
    return settings


def _typed(value: Any, kind: type, wanted: str) -> Any:
    if type(value) is not kind:
        found = _KINDS.get(type(value)) or str(value).lower()
        raise UsageError(f"this cannot be {found}.", f"Write {wanted}.")
    return value


def _line(value: Any) -> str:
    text: str = _typed(value, str, "text in quotes").strip()
    if _CONTROL.search(text):
        raise UsageError("the text has a line break or control character.", "Keep it to one plain line.")
    return text


def _items(value: Any) -> Iterator[str]:
    for item in _typed(value, list, 'a list, as in ["one", "two"]'):
        if text := _line(_typed(item, str, "each item in quotes").replace("\t", " ")):
            yield text


def _format(value: Any) -> int:
    if value != FORMAT:
        raise UsageError(f"this envbuild reads profile format {FORMAT}, not {value!r}.", "Upgrade envbuild.")
    return FORMAT


def _version(value: Any, example: str) -> str:
    # TOML reads a bare 3.10 as 3.1, so only whole numbers may go without quotes.
    text = str(value) if type(value) is int else _line(_typed(value, str, f'it in quotes, as in "{example}"'))
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){0,2}", text):
        raise UsageError(f"{text!r} is not a version.", f'Write it as in "{example}".')
    return text


def _python(value: Any) -> str:
    version = _version(value, "3.13")
    if not re.fullmatch(r"3\.(9|[1-9][0-9])", version):
        raise UsageError(f"{version} is not a Python from 3.9 on.", 'Give two numbers, as in "3.13".')
    return version


def _base(value: Any) -> str:
    from envbuild.oci.reference import Reference  # Few profiles have a base.

    text = _line(value)
    Reference.parse(text)
    return text


def _packages(value: Any, folder: Path) -> dict[str, set[Package]]:
    by_name: dict[str, set[Package]] = {}
    for text in _items(value):
        with _at(text):
            name, item = read_package(text, folder)
            by_name.setdefault(name, set()).add(item)
    return by_name


def _builds(value: Any) -> dict[str, Settings]:
    from envbuild.model.profile import recipes  # Few profiles have any.

    def prebuilt(rows: Any) -> list[Any]:
        wanted = "a list of tables"
        return [recipes.read_prebuilt(_typed(row, dict, wanted)) for row in _typed(rows, list, wanted)]

    readers: dict[str, FieldReader] = {
        "requires": lambda value: [read_tool(text) for text in _items(value)],
        "apt": lambda value: list(_apt(value)),
        "env": lambda value: _env(value, elsewhere=()),
        "nvcc": lambda value: _typed(value, bool, "true or false"),
        "github": lambda value: recipes.read_github(_line(value)),
        "asset": lambda value: recipes.read_asset(_line(value)),
        "prebuilt": prebuilt,
    }
    builds = {}
    for name, table in _typed(value, dict, "a table for each package, as in [builds.NAME]").items():
        with _at(name):
            builds[read_requirement(name).name] = _table(_typed(table, dict, "[builds.NAME]"), readers)
    return builds


def _constraints(value: Any) -> dict[str, set[str]]:
    by_name: dict[str, set[str]] = {}
    for text in _items(value):
        with _at(text):
            name, line = read_constraint(text)
            by_name.setdefault(name, set()).add(line)
    return by_name


def _imports(value: Any, folder: Path) -> dict[str | Path, None]:
    """A module's name, or the path of code. A path has a slash, starts with a dot or ends in .py."""
    items: dict[str | Path, None] = {}
    for text in _items(value):
        with _at(text):
            if "/" in text or text.startswith(".") or text.endswith(".py"):
                items[folder / Path(text).expanduser()] = None
            elif all(part.isidentifier() for part in text.split(".")):
                items[text] = None
            else:
                fix = 'Write a module, as in "xformers.ops", or the path of your code, as in "../src".'
                raise UsageError(f"{text!r} is not a module's name.", fix)
    return items


def _apt(value: Any) -> dict[str, None]:
    names: dict[str, None] = {}
    for text in _items(value):
        with _at(text):
            if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", text.lower()):
                fix = 'Write one name per item, as in "git". The lock chooses the version.'
                raise UsageError(f"{text!r} is not a Debian package name.", fix)
            names[text.lower()] = None
    return names


def _checks(value: Any, folder: Path) -> dict[str, str]:
    scripts: dict[str, str] = {}
    for text in _items(value):
        path = folder / text
        with _at(text):
            if not re.fullmatch(r"\w[\w.-]*\.py", path.name, re.ASCII) or path.name in scripts:
                fix = "Give each script its own name of letters, digits, - and _, ending in .py."
                raise UsageError(f"{path.name!r} cannot name a check.", fix)
            scripts[path.name] = read_text(path, _MAX_SCRIPT_BYTES)
    return scripts


def _env(value: Any, elsewhere: Container[str]) -> dict[str, str]:
    env: dict[str, str] = {}
    for name, item in _typed(value, dict, "a table, as in [env]").items():
        with _at(name):
            if name in elsewhere or name in _HARDWARE:
                raise UsageError(f"{name} is a setting, not a variable.", "Move it out of [env].")
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise UsageError(f"{name!r} cannot name a variable.", "Use letters, digits and _.")
            text = str(item).lower() if type(item) in (bool, int) else _typed(item, str, "it in quotes")
            _line(f"={text}=")  # Enclosed, so that a line break at either end is refused too
            if is_credential(name, text):
                cause = f"{name} looks like a credential, and anyone with the image could read it."
                fix = f"Pass it when you run: envbuild run PROFILE --env {name} -- COMMAND."
                raise UsageError(cause, fix)
            env[name] = text
    return env


def _rules(value: Any) -> dict[str, Any]:
    tables = [_typed(rule, dict, "each rule under [[rules]]") for rule in _typed(value, list, "[[rules]]")]
    compat.load_rules(tables)
    return {rule["id"]: rule for rule in tables}


def _count(value: Any) -> int:
    text = str(value).strip() if type(value) in (int, str) else ""
    if not re.fullmatch(r"[1-9][0-9]?", text):
        raise UsageError(f"{value!r} is not a number of GPUs.", "Write a whole number from 1 to 99.")
    return int(text)


def _cpu(value: Any) -> str:
    name = _line(value).lower()
    if name not in CPUS:
        raise UsageError(f"unknown cpu {value!r}.", suggest(name, CPUS))
    return name


_HARDWARE: dict[str, FieldReader] = {
    "gpu": lambda value: compat.find_gpu(_line(value)),
    "count": _count,
    "cuda": lambda value: _version(value, "12.8"),
    "driver": lambda value: _version(value, "570"),
    "cpu": _cpu,
}
