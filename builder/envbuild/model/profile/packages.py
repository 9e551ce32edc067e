"""One item of a profile's `packages`: a requirement, or the path of a wheel."""

import re
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from envbuild.base.errors import UsageError
from envbuild.base.files import sha256_of
from envbuild.model.profile.model import LocalWheel

_WHEEL = re.compile(r"(?:[\w.-]+\s*(?P<named>\[[^]]*\])?\s*@\s*)?(?P<path>.+\.whl)(?P<extras>\[[^]]*\])?")
_BY_ADDRESS = "Give the wheel's path, or the package's name with its index in your uv or pip settings."


def read_package(text: str, folder: Path) -> tuple[str, str | LocalWheel]:
    """The package's normalised name, and the item in its normal form. Paths start from `folder`."""
    match = _WHEEL.fullmatch(text)
    if match and not re.match(r"(?!file:)[\w+]+://", match["path"]):
        return _local(match["path"], match["named"] or match["extras"] or "", folder)
    if "://" in text or text.endswith((".tar.gz", ".zip")):
        raise UsageError("a package is given by address, which a lock cannot hold.", _BY_ADDRESS)
    requirement = _requirement(text)
    if requirement.url:
        raise UsageError(f"{requirement.name} is given by address, which a lock cannot hold.", _BY_ADDRESS)
    return requirement.name, str(requirement)


def read_constraint(text: str) -> tuple[str, str]:
    """The package's normalised name, and the line in its normal form."""
    requirement = _requirement(text)
    if requirement.url or requirement.extras or not requirement.specifier:
        fix = 'Write a name and its versions, as in "numpy<2". Anything more belongs in packages.'
        raise UsageError(f"this is not a constraint on {requirement.name}.", fix)
    return requirement.name, str(requirement)


def _requirement(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        fix = 'Write one package per item, as in "peft" or "torch==2.4.1".'
        raise UsageError(f"{text!r} is not a requirement.", fix) from None
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def _local(place: str, extras: str, folder: Path) -> tuple[str, LocalWheel]:
    place = unquote(re.sub(r"^file:(//)?", "", place)) if place.startswith("file:") else place
    path = folder / Path(place).expanduser()
    if not path.is_file():
        raise UsageError(f"{path} is not a file.", "Give the wheel's path from the profile's folder.")
    try:
        name, version, _, _ = parse_wheel_filename(path.name)
    except InvalidWheelFilename:
        raise UsageError(f"{path.name} is not a wheel's name.", "Keep the name it was built with.") from None
    return name, LocalWheel(str(_requirement(f"{name}{extras}=={version}")), path, sha256_of(path))
