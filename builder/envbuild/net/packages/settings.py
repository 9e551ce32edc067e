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
from envbuild.base.parallel import workers
from envbuild.base.uv import run_uv

TORCH_INDEX = "https://download.pytorch.org/whl"
_NO_INDEXES = dict.fromkeys(("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"), "")


@dataclass(frozen=True)
class IndexSettings:
    find_links: tuple[str, ...] = ()
    indexes: tuple[str, ...] = field(default=(), repr=False)
    """URLs in order of preference. They may hold logins."""
    for_uv: dict[str, str] = field(default_factory=dict, repr=False)
    """Variables that tell uv what pip's settings add."""
    uv_flags: tuple[str, ...] = ()

    @property
    def all_indexes(self) -> bool:
        """Whether uv looks beyond the first index that has a package."""
        strategy = self.for_uv.get("UV_INDEX_STRATEGY") or os.environ.get("UV_INDEX_STRATEGY", "")
        return strategy.startswith("unsafe")


def torch_index(build: str) -> str:
    """PyTorch's index for a build such as `cpu` or `cu126`."""
    base = os.environ.get("ENVBUILD_TORCH_INDEX") or TORCH_INDEX
    return f"{base.rstrip('/')}/{build}"


def host_of(url: str) -> str:
    """With the port, and without the login."""
    return urlsplit(url).netloc.rpartition("@")[2]


def pip_settings() -> dict[str, str]:
    """pip's options for `install`, with its order of precedence."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    system = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")
    paths = [*(Path(folder, "pip/pip.conf") for folder in system), Path("/etc/pip.conf")]
    if not os.path.exists(named):
        paths += [Path("~/.pip/pip.conf").expanduser(), _config_home() / "pip/pip.conf"]
    paths += [Path(sys.prefix, "pip.conf"), Path(named)]
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if named == os.devnull else paths, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        source = getattr(error, "source", "a pip.conf")
        raise UsageError(f"pip's settings in {source} cannot be read.", "Correct that file.") from None
    sections = filter(parser.has_section, ("global", "install"))
    pairs = [pair for section in sections for pair in parser.items(section)]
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
    chosen = {name: os.environ.get(name) or value for name, value in variables.items()}
    return {name: value for name, value in chosen.items() if value}


def index_settings() -> IndexSettings:
    """uv's indexes if the user has set any, else pip's, else uv's default; and the find-links of both."""
    pip = pip_settings()
    for_uv = connection_settings(pip)
    flags = []
    with workers(1) as pool:
        unconfigured = pool.submit(_ask_uv, "--no-config", env=_NO_INDEXES)
        find_links, indexes = _ask_uv()
    if pip_links := [os.path.expanduser(link) for link in pip.get("find-links", "").split()]:
        # pip passes over a missing folder, where uv would stop.
        find_links += [link for link in pip_links if "://" in link or os.path.exists(link)]
        if find_links:
            for_uv["UV_FIND_LINKS"] = ",".join(find_links)

    tables = _uv_index_tables()
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        indexes = []
        flags.append("--no-index")
    elif indexes and not tables and indexes == unconfigured.result()[1]:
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
        urls = find_links if table.get("format") == "flat" else logged_in
        urls.append(_with_login(url, table.get("name")))
    return IndexSettings(tuple(dict.fromkeys(find_links)), tuple(logged_in), for_uv, tuple(flags))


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
    words = f"{os.environ.get('UV_INDEX', '')} {os.environ.get('UV_DEFAULT_INDEX', '')}"
    tables = [match.groupdict() for match in re.finditer(r"(?<!\S)(?P<name>[\w.-]+)=(?P<url>\S+)", words)]
    here = Path.cwd()
    paths = [folder / name for folder in (here, *here.parents) for name in ("uv.toml", "pyproject.toml")]
    paths += [_config_home() / "uv/uv.toml", Path("/etc/uv/uv.toml")]
    if named := os.environ.get("UV_CONFIG_FILE"):
        paths = [Path(named)]
    for path in paths:
        try:
            data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError):
            continue
        if path.name == "pyproject.toml":
            data = data.get("tool", {}).get("uv", {})
        tables += data.get("index", [])
    return [table for table in tables if not table.get("explicit")]


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()


def _with_login(url: str, name: str | None) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name or "").upper()
    user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    parts = urlsplit(url)
    if not (name and (user or password) and parts.netloc):
        return url
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"
    return parts._replace(netloc=f"{login}@{host_of(url)}").geturl()
