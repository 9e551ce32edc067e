"""Dependencies that are given by address: which of them a profile can hold, and under what name."""

import re
from dataclasses import replace
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name, parse_wheel_filename

from envbuild.base.credentials import may_hold_token
from envbuild.model.profile.addresses import likely_name
from envbuild.resolve.projects import addresses, freezes, torch_build
from envbuild.resolve.projects.declared import Dependency, Remarks
from envbuild.resolve.projects.markers import Platform

_BY_PATH = "Download it, and add its path to packages."


def file_of(dependency: Dependency) -> str:
    return dependency.path.name if dependency.path else addresses.file_name(dependency.url)


def named(dependency: Dependency) -> Dependency:
    """With a name, if only a likely one."""
    if dependency.name:
        return dependency
    release = addresses.release_in(file_of(dependency))
    is_of_repository = re.search(r"^git\+|/(archive|tarball|zipball)\b", dependency.url)
    if release and not is_of_repository:
        return replace(dependency, name=release[0])
    name = likely_name(dependency.url or file_of(dependency))
    return replace(dependency, name=canonicalize_name(re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")))


def from_index(dependency: Dependency) -> Dependency:
    """A freeze gives some releases by the address that conda built them in, or that PyTorch has them at."""
    release = addresses.release_in(file_of(dependency))
    is_official = dependency.name in torch_build.FAMILY and torch_build.is_pytorchs(dependency.url)
    if freezes.was_built_by_conda(dependency) or (is_official and release):
        return replace(dependency, versions=f"=={release[1]}" if release else "", url="", path=None)
    return dependency


def held(dependency: Dependency, platform: Platform, remarks: Remarks) -> Dependency | None:
    """The form that goes into a profile. None if there is none, which `remarks` then says."""
    if not dependency.has_address:
        return dependency
    what, file = f"{dependency.name} ({dependency.where})", file_of(dependency)
    release = addresses.release_in(file)
    if release and file.endswith(".whl") and not _wheel_fits(file, platform):
        remarks.leave_out(
            what, f"{file} is not for {platform}.", "Add a wheel that is, or its name, to packages."
        )
        return None
    if dependency.path:
        if not dependency.path.exists():
            fix = "Add its path here to packages, or its name if an index has it."
            remarks.leave_out(what, f"{dependency.path} is not on this machine.", fix)
            return None
        return dependency
    if may_hold_token(dependency.url):
        remarks.leave_out(what, "Its address seems to hold a credential.", _BY_PATH)
        return None
    url = addresses.without_login(dependency.url)
    if urlsplit(dependency.url).query:
        remarks.notes.append(
            f"The address of {what} lost its query, which may be a credential. If it is needed: {_BY_PATH}"
        )
    elif urlsplit(url).netloc != urlsplit(dependency.url).netloc:
        remarks.notes.append(f"The address of {what} lost its login. Keep that with git, or in ~/.netrc.")
    return replace(dependency, url=url)


def _wheel_fits(file: str, platform: Platform) -> bool:
    python = f"cp{platform.python.replace('.', '')}"
    return any(
        (tag.platform == "any" or ("linux" in tag.platform and tag.platform.endswith(platform.arch)))
        and tag.abi in ("none", "abi3", python)
        for tag in parse_wheel_filename(file)[3]
    )
