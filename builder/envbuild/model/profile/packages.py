"""One item of a profile's `packages`: a requirement, the path of a wheel, or a name with an address."""

import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from envbuild.base.errors import UsageError
from envbuild.base.files import sha256_of
from envbuild.model.profile.addresses import ARCHIVES, likely_name, line_for, local_path, read_address
from envbuild.model.profile.model import Direct, LocalWheel

Package = str | LocalWheel | Direct

_NAMED = re.compile(r"(?!git@)(?P<name>[\w.-]+)\s*(?P<extras>\[[^]]*\])?\s*@\s*(?P<address>.+)")
_WHEEL = re.compile(r"(?!(?!file:)[\w+]+://)(?P<path>.+\.whl)(?P<extras>\[[^]]*\])?")
_ADDRESS = re.compile(r"[.~]|git@|.*/")


def read_package(text: str, folder: Path) -> tuple[str, Package]:
    """The package's normalised name, and the item in its normal form. Paths start from `folder`."""
    head, semicolon, condition = text.partition(";")
    head, marker = head.strip(), semicolon + condition
    named = _NAMED.fullmatch(head)
    address, extras = (named["address"], named["extras"] or "") if named else (head, "")
    if wheel := _WHEEL.fullmatch(address):
        return _local(local_path(wheel["path"], folder), extras or wheel["extras"] or "", marker)
    if named:
        requirement = read_requirement(f"{named['name']}{extras}{marker}")
        direct = Direct(requirement.name, str(requirement), read_address(address, folder))
        return requirement.name, direct
    if _ADDRESS.match(head) or head.endswith(ARCHIVES):
        raise _unnamed(re.sub(r"^(-e|--editable)[ =]+", "", head), marker, folder)
    requirement = read_requirement(text)
    return requirement.name, str(requirement)


def read_constraint(text: str) -> tuple[str, str]:
    """The package's normalised name, and the line in its normal form."""
    requirement = read_requirement(text)
    if requirement.url or requirement.extras or not requirement.specifier:
        fix = 'Write a name and its versions, as in "numpy<2". Anything more belongs in packages.'
        raise UsageError(f"this is not a constraint on {requirement.name}.", fix)
    return requirement.name, str(requirement)


def read_tool(text: str) -> str:
    """A build requirement in its normal form."""
    requirement = read_requirement(text)
    if requirement.url:
        raise UsageError(f"{requirement.name} is given by address.", "Build with a release from an index.")
    return str(requirement)


def read_requirement(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        fix = 'Write one package per item, as in "peft" or "torch==2.4.1".'
        raise UsageError(f"{text!r} is not a requirement.", fix) from None
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def _unnamed(address: str, marker: str, folder: Path) -> UsageError:
    read_address(address, folder)  # A fault in the address itself comes first.
    line = line_for(likely_name(address), address) + (f" {marker}".replace('"', "'") if marker else "")
    return UsageError("an address needs the package's name before it.", f'Write "{line}".')


def _local(path: Path, extras: str, marker: str) -> tuple[str, LocalWheel]:
    if not path.is_file():
        raise UsageError(f"{path} is not a file.", "Give the wheel's path from the profile's folder.")
    try:
        name, version, _, _ = parse_wheel_filename(path.name)
    except InvalidWheelFilename:
        raise UsageError(f"{path.name} is not a wheel's name.", "Keep the name it was built with.") from None
    requirement = read_requirement(f"{name}{extras}=={version}{marker}")
    return name, LocalWheel(str(requirement), path, sha256_of(path))
