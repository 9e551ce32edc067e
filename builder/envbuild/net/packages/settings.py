"""The user's uv and pip settings: where Python packages come from, and how to connect."""

import configparser
import os
import re
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from envbuild.base.errors import UsageError
from envbuild.base.uv import run_uv

TORCH_INDEX = "https://download.pytorch.org/whl"


@dataclass(frozen=True)
class IndexSettings:
    find_links: tuple[str, ...] = ()
    indexes: tuple[str, ...] = field(default=(), repr=False)
    """URLs in order of preference. They may hold logins."""
    for_uv: dict[str, str] = field(default_factory=dict, repr=False)
    """Variables that tell uv what pip's settings add."""
    uv_flags: tuple[str, ...] = ()


def torch_index(build: str) -> str:
    """PyTorch's index for a build such as `cpu` or `cu126`."""
    base = os.environ.get("ENVBUILD_TORCH_INDEX") or TORCH_INDEX
    return f"{base.rstrip('/')}/{build}"


def pip_settings() -> dict[str, str]:
    """pip's options for `install`, with its order of precedence."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()
    system = [
        Path(folder, "pip/pip.conf") for folder in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")
    ]
    user = [Path("~/.pip/pip.conf").expanduser(), home / "pip/pip.conf"]
    named = os.environ.get("PIP_CONFIG_FILE", "")
    paths: list[Path | str] = [
        *system,
        "/etc/pip.conf",
        *([] if os.path.exists(named) else user),
        f"{sys.prefix}/pip.conf",
        named,
    ]
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if named == os.devnull else paths, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        source = getattr(error, "source", "a pip.conf")
        raise UsageError(f"pip's settings in {source} cannot be read.", "Correct that file.") from None
    pairs = [
        pair for name in ("global", "install") if parser.has_section(name) for pair in parser.items(name)
    ]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-"): value for name, value in pairs}


def connection_settings(pip: dict[str, str]) -> dict[str, str]:
    """pip's certificates and proxy, as the variables that uv reads. Those that are set already win."""
    variables = {
        "SSL_CERT_FILE": pip.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE"),
        "SSL_CLIENT_CERT": pip.get("client-cert"),
        "HTTP_PROXY": pip.get("proxy"),
        "HTTPS_PROXY": pip.get("proxy"),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
    }
    return {name: value for name, found in variables.items() if (value := os.environ.get(name) or found)}


def index_settings() -> IndexSettings:
    """uv's indexes if the user has set any, else pip's, else uv's default; and the find-links of both."""
    pip = pip_settings()
    for_uv = connection_settings(pip)
    flags = []
    find_links, indexes = _ask_uv()
    if pip_links := [os.path.expanduser(link) for link in pip.get("find-links", "").split()]:
        # pip passes over a missing folder, where uv would stop.
        find_links += [link for link in pip_links if "://" in link or os.path.exists(link)]
        for_uv |= {"UV_FIND_LINKS": ",".join(find_links)} if find_links else {}

    tables = _uv_index_tables()
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        indexes, flags = [], ["--no-index"]
    elif indexes and not tables and indexes == _ask_uv("--no-config", env=_NO_INDEXES)[1]:
        extra = pip.get("extra-index-url", "").split()
        indexes = [*extra, pip.get("index-url") or indexes[0]]
        for_uv["UV_DEFAULT_INDEX"] = indexes[-1]
        if extra:  # pip weighs all its indexes alike, and its users count on that.
            strategy = os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")
            for_uv |= {"UV_INDEX": " ".join(extra), "UV_INDEX_STRATEGY": strategy}

    by_url = {table["url"].rstrip("/"): table for table in tables}
    logged_in: list[str] = []
    for url in indexes:
        table = by_url.get(url.rstrip("/"), {})
        (find_links if table.get("format") == "flat" else logged_in).append(
            _with_login(url, table.get("name"))
        )
    return IndexSettings(tuple(dict.fromkeys(find_links)), tuple(logged_in), for_uv, tuple(flags))


_INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_NO_INDEXES = dict.fromkeys(_INDEX_VARIABLES, "")


def _ask_uv(*flags: str, env: dict[str, str] | None = None) -> tuple[list[str], list[str]]:
    """The find-links and indexes that uv would use, the default index last."""
    emit = ["--emit-index-url", "--emit-find-links", "--no-header", "--offline", "--no-cache"]
    result = run_uv(["pip", "compile", "-", *emit, "--python", sys.executable, *flags], env=env)
    if result.returncode:
        raise UsageError(f"uv cannot read its settings:\n{result.stderr.strip()}", "Correct them.")
    links, extra, default = (
        re.findall(rf"^--{option} (.+)$", result.stdout, re.MULTILINE)
        for option in ("find-links", "extra-index-url", "index-url")
    )
    return links, extra + default


def _uv_index_tables() -> list[dict[str, Any]]:
    """Index names and formats, which uv does not print. uv has already accepted these files."""
    words = " ".join(os.environ.get(name, "") for name in _INDEX_VARIABLES[:2]).split()
    tables = [
        match.groupdict() for word in words if (match := re.match(r"(?P<name>[\w.-]+)=(?P<url>.+)", word))
    ]
    here = Path.cwd()
    paths = [folder / name for folder in (here, *here.parents) for name in ("uv.toml", "pyproject.toml")]
    paths += [Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "uv/uv.toml"]
    paths += [Path("/etc/uv/uv.toml")]
    if named := os.environ.get("UV_CONFIG_FILE"):
        paths = [Path(named)]
    for path in paths:
        try:
            data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError):
            continue
        tables += (data.get("tool", {}).get("uv", {}) if path.name == "pyproject.toml" else data).get(
            "index", []
        )
    return [table for table in tables if not table.get("explicit")]


def _with_login(url: str, name: str | None) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name or "").upper()
    user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    parts = urlsplit(url)
    if not (name and (user or password) and parts.netloc):
        return url
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"
    return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()
