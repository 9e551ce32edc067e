"""What a lock records of a package that does not come as a wheel from an index."""

from dataclasses import dataclass
from typing import ClassVar

INDEX, GIT, URL, FOLDER = "index", "git", "url", "folder"
BUILT, FETCHED = "built", "fetched"


@dataclass(frozen=True)
class Origin:
    name: str
    kind: str
    """An sdist on an `index`, or what the profile gives: `git`, a `url` or a `folder`."""
    pin: str
    """The commit, or the sha256 of the file or folder."""
    address: str
    """A hash that stands for the profile's address. It is empty for an index."""
    wheel: str
    """`built` here, or `fetched` from the profile's URL or from upstream's releases."""
    asset: str = ""
    """Upstream's prebuilt wheel, as `TAG/FILE`."""
    tools: str = ""
    """The Python packages and Debian packages that it was built with."""
    inputs: str = ""
    """A hash of all that would call for another build."""

    SHAPES: ClassVar[dict[str, str]] = {
        "kind": f"{INDEX}|{GIT}|{URL}|{FOLDER}",
        "pin": r"[0-9a-f]{40}|[0-9a-f]{64}",
        "address": r"[0-9a-f]*",
        "wheel": f"{BUILT}|{FETCHED}",
        "asset": r"(\w[\w.+-]*/\w[\w.+-]*\.whl)?",
        "tools": r"[\w.+!=~: -]*",
        "inputs": r"[0-9a-f]*",
    }
