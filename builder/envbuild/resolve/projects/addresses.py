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
