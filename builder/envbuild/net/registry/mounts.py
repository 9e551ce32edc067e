"""The repository in which this machine last saw each blob, so that another can mount it from there."""

from pathlib import Path

from envbuild.base import files
from envbuild.base.cache import Cache
from envbuild.base.errors import UsageError
from envbuild.oci.reference import Reference


def remember(cache: Cache, reference: Reference, digest: str) -> None:
    files.write(_entry(cache, reference, digest), reference.name.encode())


def source(cache: Cache, reference: Reference, digest: str) -> str | None:
    """Another repository of the same registry that had the blob."""
    try:
        repository = Reference.parse(_entry(cache, reference, digest).read_text("ascii")).repository
    except (OSError, ValueError, UsageError):
        return None
    return repository if repository != reference.repository else None


def _entry(cache: Cache, reference: Reference, digest: str) -> Path:
    return cache.entry("mounts", files.fingerprint("format 1", reference.host, digest))
