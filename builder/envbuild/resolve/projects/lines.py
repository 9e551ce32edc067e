"""One requirement, in any spelling that pip takes."""

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envbuild.base.errors import UsageError
from envbuild.model.profile.addresses import ARCHIVES
from envbuild.resolve.projects import addresses
from envbuild.resolve.projects.declared import Dependency

_NAMED = re.compile(r"(?P<name>[A-Za-z0-9][\w.-]*\s*(?:\[[^]]*\])?)\s*@\s*(?P<place>\S.*)")
_SCP = re.compile(r"git@[\w-]+\.[\w.-]+:")
_PLACE = re.compile(
    r"[\w+]+://|file:|git\+|[.~/]|\$\{PROJECT_ROOT\}|\{root:uri\}|[\w.-]+[/\\]|[A-Za-z]:[/\\]"
)
_EXTRAS_AT_END = re.compile(r"(.*?)(\[[\w\s,.-]*\])?")
_PROJECT_ROOT = re.compile(r"^(?:file:/*)?(?:\$\{PROJECT_ROOT\}|\{root:uri\})")
_LABEL_IN_RANGE = re.compile(r"((?:[<>~]=|[<>])\s*[\w.]+)\+([\w.]+)")


def read_line(text: str, folder: Path, where: str) -> Dependency:
    """A path starts from `folder`."""
    try:
        return replace(_dependency(text.strip(), folder), where=where)
    except (InvalidRequirement, InvalidMarker, ValueError, RecursionError):
        # What follows an option or an equals sign in a line that is no requirement may be a credential.
        shown = re.sub(r"\S*@|(?<=[A-Z]=)\S+", "…", addresses.hosts_only(text.strip()))[:80]
        fix = 'Write one package per line, as in "peft" or "torch==2.4.1".'
        raise UsageError(f"{where}: {shown!r} is not a requirement.", fix) from None


def read_lines(lines: object, file: Path) -> list[Dependency]:
    """A list of requirements in a file that has more than requirements."""
    if not isinstance(lines, list | tuple) or not all(isinstance(line, str) for line in lines):
        raise UsageError(f"{file}: the dependencies are not a list of text.", 'Write them as in ["peft"].')
    texts = (without_comment(line) for line in lines)
    return [read_line(text, file.parent, str(file)) for text in texts if text]


def without_comment(line: str) -> str:
    return re.split(r"(?:^|\s)#", line)[0].strip()


def _dependency(text: str, folder: Path) -> Dependency:
    named = None if _SCP.match(text) else _NAMED.fullmatch(text)
    body = named["place"] if named else text
    place, _, marker = body.partition(";")
    is_file = _split_extras(place)[0].endswith(ARCHIVES)
    if not (named or is_file or _PLACE.match(place) or _SCP.match(place)):
        return _requirement(text)
    place, extras = _split_extras(place)
    place, _, fragment = place.partition("#")
    options = dict(part.partition("=")[::2] for part in re.split(r"[&#]", fragment))
    egg, egg_extras = _split_extras(options.get("egg", ""))
    name = named["name"] if named else re.sub(r"-\d+(\.\w+)+$", "", egg)
    found = _requirement(name) if name else Dependency("")
    more = _requirement(f"any{extras or egg_extras}").extras
    found = replace(found, extras=found.extras | more, marker=str(Marker(marker)) if marker.strip() else "")
    return _placed(found, place, options, folder)


def _placed(found: Dependency, place: str, options: dict[str, str], folder: Path) -> Dependency:
    subdirectory = options.get("subdirectory", "")
    if "\0" in place or ("://" in place and not re.fullmatch(r"file:.*|[\w+]+://\S+", place)):
        raise ValueError("This is neither an address nor a path.")
    if place.startswith(("git+", "git://")) or _SCP.match(place):
        return replace(found, url=addresses.git_url(place, subdirectory=subdirectory))
    if "://" in place and not place.startswith("file:"):
        kept = [f"{key}={options[key]}" for key in ("sha256", "subdirectory") if key in options]
        return replace(found, url=f"{place}#{'&'.join(kept)}" if kept else place)
    place = _PROJECT_ROOT.sub(".", place)
    if place.startswith("file:"):
        place = unquote(re.sub(r"^file:(//(localhost)?)?", "", place))
    return replace(found, path=folder / os.path.expanduser(place.replace("\\", "/")) / subdirectory)


def _requirement(text: str) -> Dependency:
    label = _LABEL_IN_RANGE.search(text)  # Older tools allowed it, and it says which build is meant.
    requirement = Requirement(_LABEL_IN_RANGE.sub(r"\1", text))
    return Dependency(
        canonicalize_name(requirement.name),
        str(requirement.specifier),
        frozenset(map(canonicalize_name, requirement.extras)),
        str(requirement.marker or ""),
        build=label[2] if label else "",
    )


def _split_extras(text: str) -> tuple[str, str]:
    match = _EXTRAS_AT_END.fullmatch(text.strip())
    return (match[1].strip(), match[2] or "") if match else (text, "")
