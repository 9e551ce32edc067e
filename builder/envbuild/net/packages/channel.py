"""The user's way to conda-forge: the mirror, proxy and certificates that conda, mamba or pixi would use."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from envbuild.base.errors import UsageError
from envbuild.base.text import read_text
from envbuild.net.packages.client import PackageClient
from envbuild.net.packages.settings import connection_settings, host_of, pip_settings

CHANNEL = "conda-forge"
MIRROR_VARIABLE = "ENVBUILD_CONDA_MIRROR"
FIX = f"Check the network, or set {MIRROR_VARIABLE} to the address of a mirror of {CHANNEL}."

_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class ChannelSettings:
    url: str = field(repr=False)
    """The root of the channel. It may hold a login."""
    variables: dict[str, str] = field(repr=False)
    """Certificates and proxies, as the environment names them."""
    checks_certificate: bool


class ChannelClient(PackageClient):
    def __init__(self) -> None:
        super().__init__()
        settings = channel_settings()
        self.url = settings.url
        self.authorities = settings.variables.get("SSL_CERT_FILE", self.authorities)
        if not settings.checks_certificate:
            self._trusted.add(host_of(settings.url))
        for scheme in ("http", "https"):
            if proxy := settings.variables.get(f"{scheme.upper()}_PROXY"):
                self._proxies[scheme] = proxy


def public_url() -> str:
    """Where rattler looks for the channel when nothing is configured."""
    from rattler import Channel

    return Channel(CHANNEL).base_url.rstrip("/")


def channel_settings() -> ChannelSettings:
    conda = _condarc()
    url = os.environ.get(MIRROR_VARIABLE) or _conda_mirror(conda) or _pixi_mirror() or public_url()
    if "://" not in url:
        url = Path(url).expanduser().absolute().as_uri()
    variables = connection_settings(pip_settings()) | _connection(conda)
    trusted = {host.rpartition("://")[2] for host in variables.get("UV_INSECURE_HOST", "").split()}
    is_trusted = bool(trusted & {host_of(url), urlsplit(url).hostname})
    is_off = str(conda.get("ssl_verify")).lower() in ("false", "no", "off", "0")
    return ChannelSettings(url.rstrip("/"), variables, checks_certificate=not (is_trusted or is_off))


def _conda_mirror(conda: dict[str, Any]) -> str | None:
    if mirrors := _table(conda, "mirrored_channels").get(CHANNEL):
        return str(mirrors[0] if isinstance(mirrors, list) else mirrors)
    channels = conda.get("channels")
    for channel in map(str, channels if isinstance(channels, list) else ()):
        if "://" in channel and channel.rstrip("/").endswith(f"/{CHANNEL}"):
            return channel
    parent = _table(conda, "custom_channels").get(CHANNEL) or conda.get("channel_alias")
    return f"{str(parent).rstrip('/')}/{CHANNEL}" if parent else None


def _pixi_mirror() -> str | None:
    from rattler import Config
    from rattler.exceptions import ConfigError

    try:
        mirrors = Config.load_from_default_locations("pixi").mirrors
    except ConfigError as error:
        raise UsageError(f"pixi's settings cannot be read: {error}", "Correct them.") from None
    urls = (url for origin, urls in mirrors.items() if origin.rstrip("/") == public_url() for url in urls)
    return next((url for url in urls if url.startswith(("http:", "https:", "file:"))), None)


def _connection(conda: dict[str, Any]) -> dict[str, str]:
    proxies = _table(conda, "proxy_servers")
    variables = {"HTTP_PROXY": proxies.get("http"), "HTTPS_PROXY": proxies.get("https")}
    authorities = os.path.expanduser(str(conda.get("ssl_verify", "")))
    if os.path.isfile(authorities):
        variables["SSL_CERT_FILE"] = authorities
    return {name: str(value) for name, value in variables.items() if value}


def _condarc() -> dict[str, Any]:
    """conda's and mamba's settings. Later files win, and variables win over all."""
    config = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    folders = ["/etc/conda", os.environ.get("CONDA_ROOT"), f"{config}/conda", "~/.conda", "~"]
    folders.append(os.environ.get("CONDA_PREFIX"))
    names = [
        f"{folder}/{name}" for folder in folders if folder for name in (".condarc", "condarc", ".mambarc")
    ]
    names += [os.environ[variable] for variable in ("CONDARC", "MAMBARC") if os.environ.get(variable)]
    settings: dict[str, Any] = {}
    for name in map(os.path.expanduser, names):
        if os.path.isfile(name) and os.access(name, os.R_OK):
            settings |= _read_yaml(Path(name))
    for key in ("channel_alias", "ssl_verify"):
        if value := os.environ.get(f"CONDA_{key.upper()}"):
            settings[key] = value
    return settings


def _read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    try:
        data = yaml.safe_load(os.path.expandvars(read_text(path, _MAX_BYTES))) or {}
    except yaml.YAMLError:  # Its message quotes the file, which may hold a login.
        data = None
    if not isinstance(data, dict):
        raise UsageError(f"conda's settings in {path} cannot be read.", "Correct that file.")
    return data


def _table(conda: dict[str, Any], key: str) -> dict[str, Any]:
    value = conda.get(key)
    return value if isinstance(value, dict) else {}
