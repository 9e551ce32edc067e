"""Addresses in a project's files: their normal form, the package that they name, and their credentials."""

import re
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    parse_sdist_filename,
    parse_wheel_filename,
)

_URL = re.compile(r"(?P<scheme>[\w+]{1,20}://)(?P<rest>\S+)")
_HOST = re.compile(r"(?:[^/]*@)?(?P<host>localhost|[\w-]+(?:\.[\w-]+)+)(?::\d+)?(?:[/?#]|$)")
# These take no credential in a path, and their paths are full of long names and hashes.
_FORGES = ("github.com", "githubusercontent.com", "gitlab.com", "bitbucket.org", "huggingface.co")
_TOKEN = re.compile(
    r"[A-Za-z0-9]{16}|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}|^(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w=-]{20,}$"
)
_BEFORE_A_HASH = re.compile(r"archive|resolve|raw|tarball|zipball|[0-9a-f]{2}")


def hosts_only(text: str) -> str:
    """Text that is safe to show. A login, a query and a path can each hold a credential."""

    def shorten(url: re.Match[str]) -> str:
        found = _HOST.match(url["rest"])
        closing = re.search(r"""['")\],.:]{0,3}$""", url["rest"])
        return f"{url['scheme']}{found['host'] if found else ''}/…{closing[0] if closing else ''}"

    return "".join(filter(str.isprintable, _URL.sub(shorten, text.replace("\n", " "))))


def git_url(repository: str, ref: str = "", subdirectory: str = "") -> str:
    """pip's spelling, from any that git takes."""
    url = repository.removeprefix("git+")
    url = re.sub(r"^(?:ssh://)?([\w.-]+@[\w.-]+):(?!\d+/)/?(?![^/]*@)", r"ssh://\1/", url)
    return with_subdirectory(f"git+{url}@{ref}" if ref else f"git+{url}", subdirectory)


def with_subdirectory(url: str, subdirectory: str) -> str:
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url


def without_login(url: str) -> str:
    """Also without the query. The user of an ssh address is no secret, and git needs it."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    if login and parts.scheme.endswith("ssh"):
        host = f"{login.partition(':')[0]}@{host}"
    fragment = f"#{parts.fragment}" if parts.fragment else ""
    return f"{parts.scheme}://{host}{parts.path}{fragment}"


def may_hold_token(url: str) -> bool:
    """Whether something in the address, other than its login and query, looks like a credential."""
    parts = urlsplit(url)
    if re.search(r":(?!\d*$)", parts.netloc.rpartition("@")[2].rpartition("]")[2]):
        return True  # A password with a slash in it.
    if parts.scheme.endswith("file") or f".{parts.hostname}".endswith(tuple(f".{host}" for host in _FORGES)):
        return False
    folders = parts.path.partition("@")[0].split("/")[:-1]
    for before, folder in zip(["", *folders], folders, strict=False):
        is_hash = _BEFORE_A_HASH.fullmatch(before) and re.fullmatch(r"[0-9a-f]{40,64}", folder)
        if _TOKEN.search(folder) and not is_hash:
            return True
    return False


def file_name(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name


def release_in(file: str) -> tuple[str, str] | None:
    """The package and the version that a wheel's or an sdist's name gives."""
    try:
        name, version, *_ = (
            parse_wheel_filename(file) if file.endswith(".whl") else parse_sdist_filename(file)
        )
    except (InvalidWheelFilename, InvalidSdistFilename):
        return None
    return name, str(version)
