"""The names of images in registries, as Docker writes them."""

import ipaddress
import re
from dataclasses import dataclass, replace
from typing import Self

from envbuild.base.errors import UsageError
from envbuild.oci.model import DIGEST

DOCKER_HUB = "docker.io"
MAX_TAG = 128

_MAX_NAME = 255
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_HOST = re.compile(rf"(?P<name>{_LABEL}(?:\.{_LABEL})*|\[[0-9a-f:]+\])(?::(?P<port>[0-9]{{1,5}}))?")
_COMPONENT = re.compile(r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*")
_TAG = re.compile(rf"\w[\w.-]{{0,{MAX_TAG - 1}}}", re.ASCII)
_FIX = "Write it as HOST/REPOSITORY[:TAG][@sha256:DIGEST], as in ghcr.io/acme/images."


@dataclass(frozen=True)
class Reference:
    host: str
    repository: str
    tag: str | None = None
    digest: str | None = None
    plain_http: bool = False
    """The user asked for it, by writing `http://`."""

    @classmethod
    def parse(cls, text: str, default_repository: str | None = None) -> Self:
        """With `default_repository`, a host alone is enough."""
        text = text.strip()
        scheme, _, rest = text.partition("://") if "://" in text else ("", "", text)
        name, at, digest = rest.rstrip("/").partition("@")
        if at and not DIGEST.fullmatch(digest):  # Not quoted, since it may hold a password.
            raise UsageError(
                "In an image's name, only sha256: and 64 hexadecimal digits may follow @.",
                "A login does not go in the name: use `docker login`.",
            )
        if len(name) > _MAX_NAME + 1 + MAX_TAG:
            raise UsageError(f"An image's name has at most {_MAX_NAME} characters before its tag.", _FIX)

        first, slash, path = name.partition("/")
        host = first.lower()
        found = _HOST.fullmatch(host)
        is_host = "." in host or ":" in host or host == "localhost" or scheme.lower().startswith("http")
        if is_host and found and not slash and default_repository:
            path = default_repository
        elif not (is_host and slash):
            host, path = DOCKER_HUB, name
        elif not found or not 0 < int(found["port"] or 1) < 65536:
            raise UsageError(f"{first!r} is not a registry's host.", _FIX)
        host = DOCKER_HUB if host in ("index.docker.io", "registry-1.docker.io") else host

        repository, colon, tag = path.partition(":")
        if not all(map(_COMPONENT.fullmatch, repository.lower().split("/"))) or not repository.isascii():
            raise UsageError(f"{text!r} is not an image's name.", _FIX)
        if repository != repository.lower():
            raise UsageError(f"{repository!r} has capitals.", f"Registries need {repository.lower()!r}.")
        if colon and not _TAG.fullmatch(tag):
            raise UsageError(f"{tag!r} is not a tag.", f"Use up to {MAX_TAG} letters, digits, _, . and -.")
        if scheme.lower() not in ("", "docker", "http", "https"):
            raise UsageError(f"{scheme}:// does not lead to a registry.", _FIX)
        if host == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(host, repository, tag or None, digest or None, scheme.lower() == "http")

    def __str__(self) -> str:
        return self.name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")

    @property
    def name(self) -> str:
        return f"{self.host}/{self.repository}"

    @property
    def version(self) -> str | None:
        """What to ask the registry for. A digest outranks a tag."""
        return self.digest or self.tag

    def at(self, version: str) -> Self:
        """The same repository, at a tag or a digest."""
        if DIGEST.fullmatch(version):
            return replace(self, tag=None, digest=version)
        return replace(self, tag=version, digest=None)


def is_loopback(hostname: str) -> bool:
    try:
        return hostname == "localhost" or ipaddress.ip_address(hostname).is_loopback
    except ValueError:
        return False
