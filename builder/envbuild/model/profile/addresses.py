"""A package that a profile gives by address: a git repository, a URL or a folder."""

import os
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qsl, unquote, urlsplit

from envbuild.base.errors import UsageError, redact
from envbuild.base.files import fingerprint, sha256_of
from envbuild.model.origin import FOLDER, GIT, URL

ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
_GIT_SCHEMES = ("https", "http", "ssh", "file", "git")
_SECRET_KEY = re.compile(r"token|sig|key|secret|pass|credential|auth", re.IGNORECASE)
_REF = re.compile(r"\w[^\s~^:?*\[\\]*")


@dataclass(frozen=True)
class Address:
    kind: str
    url: str = ""
    """Without `git+`, the ref and the fragment."""
    path: Path | None = None
    """Of a folder or an archive on this machine."""
    ref: str = ""
    subdirectory: str = ""
    sha256: str = ""
    text: str = field(default="", compare=False)
    """As the profile has it."""

    def __str__(self) -> str:
        return redact(self.url or str(self.path)) + (f" at {self.ref}" if self.ref else "")

    @cached_property
    def content(self) -> str:
        """The hash of what is at `path`."""
        from envbuild.model.profile.folders import hash_of

        assert self.path
        return hash_of(self.path) if self.kind == FOLDER else sha256_of(self.path)

    @property
    def key(self) -> str:
        """Stands for the address in a lock. What is on this machine counts by its content, not its place."""
        place = self.content if self.path else self.url
        return fingerprint(self.kind, place, self.ref, self.subdirectory, self.sha256)[:16]


def read_address(text: str, folder: Path) -> Address:
    """Paths start from `folder`."""
    return replace(_read(text, folder), text=text)


def line_for(name: str, address: str) -> str:
    """An item of `packages`, for an error to show. Errors drop what looks like a login, even ssh's `git@`."""
    return f"{name} @ {address if redact(address) == address else 'ADDRESS'}"


def _read(text: str, folder: Path) -> Address:
    place, _, fragment = text.partition("#")
    options = dict(parse_qsl(fragment))
    if unknown := options.keys() - {"subdirectory", "sha256", "egg"}:
        raise UsageError(f"#{min(unknown)} is not understood.", "Use #subdirectory= or #sha256=.")
    subdirectory = _subdirectory(options.get("subdirectory", ""))
    sha256 = options.get("sha256", "").lower()
    if not re.fullmatch(r"([0-9a-f]{64})?", sha256):
        raise UsageError(f"{sha256!r} is not a sha256.", "Write all of its 64 digits.")
    if place.startswith(("git+", "git@", "git://")):
        return _git(place.removeprefix("git+"), subdirectory)
    if not re.match(r"(?!file:)[\w+]+://", place):
        return _local(place, folder, subdirectory, sha256)
    if not place.startswith(("https://", "http://")):
        fix = "Use git+https, git+ssh, the https URL of a wheel or an archive, or a folder."
        raise UsageError(f"{place.partition(':')[0]} addresses are not supported.", fix)
    _check_url(
        place, "Leave it out, and put the login in ~/.netrc. An index goes in your uv or pip settings."
    )
    if not urlsplit(place).path.lower().endswith(ARCHIVES):
        fix = "For a repository, write git+ before the address."
        raise UsageError("the address does not end in .whl, .tar.gz or .zip.", fix)
    return Address(URL, place, subdirectory=subdirectory, sha256=sha256)


def local_path(place: str, folder: Path) -> Path:
    place = unquote(re.sub(r"^file:(//)?", "", place)) if place.startswith("file:") else place
    return folder / os.path.expanduser(place)


def likely_name(text: str) -> str:
    """What a package at this address is probably called, with the extras of its `#egg=`."""
    place, _, fragment = text.partition("#")
    options = dict(parse_qsl(fragment))
    path = re.sub(r"^[\w+]+://[^/]*|^git(\+git)?@[^:]*:", "", place).partition("?")[0]
    path = re.split(r"@|/(?:-/)?(?:archive|tarball|zipball)(?:/|$)", path)[0]
    last = PurePosixPath(options.get("subdirectory", "")).name
    if last in ("", "python", "src", "lib", "py"):
        last = PurePosixPath(unquote(path)).name
    for suffix in (".git", *ARCHIVES):
        last = last.removesuffix(suffix)
    name = options.get("egg") or re.split(r"-\d", last)[0]
    return name.replace("_", "-").lower() if re.fullmatch(r"\w[\w.-]*(\[[\w,. -]*\])?", name) else "NAME"


def _git(place: str, subdirectory: str) -> Address:
    match = re.fullmatch(r"(?P<host>(?P<scheme>\w+)://[^/]*)(?P<path>/[^@]+)(@(?P<ref>.*))?", place)
    if not match or match["scheme"] not in _GIT_SCHEMES:
        fix = "Start it with git+https:// or git+ssh://, and put a slash, not a colon, after the host."
        raise UsageError("this is not a git URL.", fix)
    url, ref = match["host"] + match["path"], unquote(match["ref"] or "")
    _check_url(url, "Leave it out. git uses your own ssh keys and credential helper.")
    if match["ref"] is not None and not _REF.fullmatch(ref):
        raise UsageError(f"{ref!r} is not a branch, tag or commit.", "Write one after the @, as in @main.")
    return Address(GIT, url, ref=ref, subdirectory=subdirectory)


def _local(place: str, folder: Path, subdirectory: str, sha256: str) -> Address:
    path = local_path(place, folder)
    if path.is_file() and path.name.lower().endswith(ARCHIVES):
        return Address(URL, path=path, subdirectory=subdirectory, sha256=sha256)
    if not any((path / subdirectory / name).is_file() for name in ("pyproject.toml", "setup.py")):
        cause = f"{path / subdirectory} is neither an archive nor a folder with a pyproject.toml or setup.py."
        raise UsageError(cause, "Give its path from the profile's folder.")
    return Address(FOLDER, path=path, subdirectory=subdirectory)


def _subdirectory(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts:
        raise UsageError(f"the subdirectory {text!r} leads outside.", "Give its path from the source's top.")
    return "/".join(path.parts)


def _check_url(url: str, fix_for_login: str) -> None:
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme == "file" or bool(parts.hostname and parts.port != 0)
    except ValueError:
        is_whole = False
    if not is_whole:
        raise UsageError("the address has no valid host.", "Put a slash, not a colon, after the host.")
    has_login = parts.password is not None or (parts.username is not None and parts.scheme != "ssh")
    if has_login or any(_SECRET_KEY.search(key) for key, _ in parse_qsl(parts.query)):
        raise UsageError("the address holds a credential, which a profile may not.", fix_for_login)
