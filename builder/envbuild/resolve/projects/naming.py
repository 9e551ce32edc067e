"""What the package in a repository is called. Its own name is only a hint: whisper has openai-whisper."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.base.credentials import may_hold_token
from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import Progress
from envbuild.model.profile import Profile
from envbuild.model.profile.addresses import read_address
from envbuild.model.session import open_session
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.projects import addresses
from envbuild.resolve.projects.declared import Dependency
from envbuild.resolve.sources.contents import Contents, contents_of
from envbuild.resolve.sources.direct import direct_source

_IN_SETUP = re.compile(r"""\bsetup\((?:[^()]|\([^()]*\))*?\bname\s*=\s*["']([\w.-]+)["']""")


def with_stated_name(dependency: Dependency, progress: Progress) -> Dependency:
    """Unchanged where the repository cannot be read, or only its code can tell. The lock checks the name."""
    if dependency.name or not dependency.url.startswith("git+") or may_hold_token(dependency.url):
        return dependency
    with suppress(EnvbuildError), open_session(Profile("project", Path()), progress) as session:
        address = read_address(addresses.without_login(dependency.url), Path())
        with Fetcher(session.cache) as fetcher:
            name = _stated(contents_of(direct_source(session, fetcher, "project", address, None)))
        if re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
            return replace(dependency, name=canonicalize_name(name))
    return dependency


def _stated(contents: Contents) -> str:
    tools = contents.pyproject.get("tool")
    for table in (
        contents.pyproject.get("project"),
        tools.get("poetry") if isinstance(tools, dict) else None,
    ):
        if isinstance(table, dict) and "name" in table:
            return str(table["name"])
    found = _IN_SETUP.search(contents.setup_py)
    return found[1] if found else ""
