"""Reads the versions of packages from whatever lists, reports and sentences a paste holds."""

import re
from collections.abc import Iterator
from functools import cache

from packaging.version import InvalidVersion, Version

from envbuild.compat.builds import find_build, index_name
from envbuild.compat.stack import series_of
from envbuild.compat.tables import numbers
from envbuild.doctor.names import data, known_packages, package_named
from envbuild.doctor.paste import Paste

# How far a mention is trusted. Among equals the last wins, as it does in a log of installs.
_UNNAMED, _PROSE, _REQUESTED, _BULLET, _LISTED = range(5)
_NAME = r"(?<![\w./-])([A-Za-z][\w.-]{0,60})"
VERSION = r"(\d{1,4}(?:\.\d{1,9}){1,3}(?:\.?(?:a|b|rc|dev|post)\d{0,12}){0,2}(?:\+\w[\w.]{0,40}(?<!\.))?)"
_VERSION = VERSION + r"(?![\w*]|\.[\w*])"
_PIN = re.compile(rf"{_NAME}(?:\[[\w,-]+\])? ?== ?{_VERSION}")
_ROW = re.compile(rf"(?:\[(?:pip3?|conda)\] |[-*>] )?{_NAME}[ =]{_VERSION}(?:[ =](\S+)(?: \S+)?)?")
_HYPHENED = re.compile(rf"(?<![\w.-])([A-Za-z][\w.-]{{0,60}}?)-{_VERSION}")
_SATISFIED = re.compile(rf"already satisfied: {_NAME}.* \({_VERSION}\)$")
_INSTALL = re.compile(r"\b(?:pip[\d.]*|conda|mamba|uv|poetry) (?:-\S+ )*(?:install|add)\b")
_REQUIREMENT = re.compile(
    r"(?i)\b(?:requires?|required|needs?|depends|collecting|upgrade|downgrade|built (?:for|with|against)|"
    r"compiled|work with|at least|uninstall\w*|existing installation|since|removed in|deprecated"
    r"|from versions)\b"
)


@cache
def _mention() -> re.Pattern[str]:
    names = sorted([*known_packages(), *data("names")["aliases"]], key=len, reverse=True)
    choice = "|".join(name.replace("-", "[-_]") for name in names)
    between = r"(?:[ ._]{1,3}version_{0,2})?(?: \(GPU\?\))?(?: is)?(?: ?[:=] ?| )v?"
    return re.compile(rf"(?i)(?<![\w./-])({choice}){between}{_VERSION}")


def read_versions(paste: Paste) -> dict[str, str]:
    found: dict[str, tuple[int, Version]] = {}
    for trust, word, text in _mentions(paste):
        try:
            version = Version(text)
        except InvalidVersion:
            continue
        name = package_named(word)
        old_trust, old = found.get(name, (trust, version))
        if old.public == version.public:  # pip leaves out the build's label where torch itself prints it.
            best = version if version.local and (trust >= old_trust or not old.local) else old
            found[name] = max(trust, old_trust), best
        elif trust >= old_trust:
            found[name] = trust, version
    versions = {name: str(version) for name, (_, version) in sorted(found.items())}
    if "torch" in versions and "+" not in versions["torch"]:
        versions["torch"] += _stated_label(paste, Version(versions["torch"]))
    return versions


def _stated_label(paste: Paste, torch: Version) -> str:
    built = paste.find(r"(?:CUDA used to build PyTorch|torch\.version\.cuda\)?) ?[:=]? (?:(\d\d\.\d)|None)")
    if built and not paste.has(r"ROCM used to build PyTorch: \d"):
        return "+" + index_name(built[1])
    told = paste.find(
        r"torch[:=]{0,2} ?v?(2\.\d{1,2})[\d.]{0,4},? (?:with |and |\+ |\()?cu(?:da)? ?(\d\d)\.?(\d)\b"
    )
    # People also name the system's CUDA, so only one that this torch is built for counts.
    if told and numbers(told[1]) == series_of(torch) and find_build(series_of(torch), f"{told[2]}.{told[3]}"):
        return f"+cu{told[2]}{told[3]}"
    return ""


def _mentions(paste: Paste) -> Iterator[tuple[int, str, str]]:
    rows = [None, *(_ROW.fullmatch(line) for line in paste.lines), None]
    for number, line in enumerate(paste.lines):
        row = rows[number + 1]
        required = _REQUIREMENT.search(line)
        if row and (rows[number] or rows[number + 2] or package_named(row[1]) in known_packages()):
            yield _LISTED, row[1], row[2] + _conda_label(row)
        elif satisfied := _SATISFIED.search(line):
            yield _LISTED, satisfied[1], satisfied[2]
        elif "Successfully installed" in line or re.match(r"\S+ @ \S+\.whl", line):
            yield from ((_LISTED, name, text) for name, text in _HYPHENED.findall(line.replace("%2B", "+")))
        elif _INSTALL.search(line):
            if not line.endswith(".") and not required:
                yield from ((_REQUESTED, name, text) for name, text in _PIN.findall(line))
        elif not (number and paste.lines[number - 1].endswith("built for:")):
            stated = line[: required.start()] if required else line
            # uv marks what it removes as a list's bullet does.
            trust = _BULLET if line[0] == "-" else _LISTED
            yield from ((trust, name, text) for name, text in _PIN.findall(stated))
            for mention in _mention().finditer(stated):
                yield _BULLET if mention.start() < 3 else _PROSE, mention[1], mention[2]
    for name, text in re.findall(rf"Name: {_NAME} Version: {_VERSION}", paste.flat):
        yield _LISTED, name, text
    for name, text in re.findall(rf"but (?:you have|found) {_NAME}(?: |==){_VERSION}", paste.flat):
        yield _BULLET, name, text
    # Only torch's version is quoted with its build and without its name.
    for text in re.findall(r"(?:says|shows|prints|is|:) (2\.\d{1,2}\.\d\+(?:cpu|cu\d{3}))\b", paste.flat):
        yield _UNNAMED, "torch", text
    # A table that lost its line breaks.
    for table in re.findall(r"Package Version [- ]*((?:[\w.-]{1,60} \d[\w.+]{0,50} ?)+)", paste.flat):
        yield from ((_BULLET, name, text) for name, text in re.findall(rf"{_NAME} {_VERSION}", table))


def _conda_label(row: re.Match[str]) -> str:
    """conda names torch's CUDA in a column of its own."""
    build = re.search(r"cpu|cuda(\d\d)\.?(\d)", row[3] or "")
    if not build or "+" in row[2] or not package_named(row[1]).startswith("torch"):
        return ""
    return f"+cu{build[1]}{build[2]}" if build[1] else "+cpu"
