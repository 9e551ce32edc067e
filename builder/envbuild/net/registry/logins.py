"""The logins and certificates that Docker and Podman keep for a registry."""

import json
import os
import re
import shutil
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbuild.base.errors import UsageError
from envbuild.base.text import read_text

_MAX_BYTES = 4 << 20


@dataclass(frozen=True)
class Login:
    user: str = ""
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)
    trouble: str = ""
    """Why there is none. Public images need none, so this is told only after a refusal."""


def find_login(host: str, repository: str = "") -> Login:
    """From the first file that has one."""
    troubles = []
    for path in filter(os.path.isfile, _login_files()):
        login = _login_in(path, host, repository)
        if login.password or login.identity_token:
            return login
        troubles.append(login.trouble)
    return Login(trouble=next(filter(None, troubles), ""))


def login_command(host: str) -> str:
    program = next(filter(shutil.which, ("docker", "podman", "buildah", "skopeo")), "skopeo")
    return f"{program} login {host}"


def _login_files() -> list[Path]:
    """One that is named comes first, then Docker's, and then Podman's in its own order."""
    named = os.environ.get("REGISTRY_AUTH_FILE")
    running = os.environ.get("XDG_RUNTIME_DIR")
    user = os.getuid() if hasattr(os, "getuid") else 0
    return [
        *([Path(named)] if named else []),
        _docker_folder() / "config.json",
        Path(f"{running}/containers" if running else f"/run/containers/{user}", "auth.json"),
        Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "containers/auth.json",
    ]


def _entries_for(auths: dict[str, Any], host: str, repository: str) -> dict[str, Any]:
    """Podman may keep a login for one namespace. The longest that fits wins, and others do not count."""
    spaces = [name for name in auths if "/" in name.rstrip("/") and not re.search(r"://|/v[12]/?$", name)]
    fitting = [name for name in spaces if f"{host}/{repository}/".startswith(f"{name.rstrip('/')}/")]
    if fitting:
        return {host: auths[max(fitting, key=len)]}
    return {name: entry for name, entry in auths.items() if name not in spaces}


def _login_in(path: Path, host: str, repository: str) -> Login:
    from docker.auth import AuthConfig
    from docker.errors import DockerException

    # The errors of both steps may quote a secret, so neither is passed on.
    try:
        data = json.loads(read_text(path, _MAX_BYTES).strip() or "{}")
        config = AuthConfig({key: data[key] for key in ("credsStore", "credHelpers") if data.get(key)})
        entries = _entries_for(data.get("auths") or {}, host, repository).items()
        filled = {name: {key: value for key, value in entry.items() if value} for name, entry in entries}
        parsed = AuthConfig.parse_auth(filled)
        config["auths"] = {name: parsed[name] or entry for name, entry in filled.items()}
        helper = config.get_credential_store(host)
    except (ValueError, TypeError, AttributeError, RecursionError):
        fix = f"Correct or move it, then run `{login_command(host)}`."
        raise UsageError(f"{path} is not a valid Docker config.", fix) from None
    try:
        with warnings.catch_warnings(action="ignore"):
            found = {key.lower(): value for key, value in (config.resolve_authconfig(host) or {}).items()}
    except (DockerException, ValueError, TypeError, KeyError):
        return Login(trouble=f"docker-credential-{helper}, which {path} names, is missing or failed.")
    return Login(*(str(found.get(key) or "") for key in ("username", "password", "identitytoken")))


def certificate_files(host: str, pattern: str) -> list[Path]:
    folders = (_docker_folder() / "certs.d", Path("/etc/docker/certs.d"), Path("/etc/containers/certs.d"))
    found = (path for folder in folders for path in sorted((folder / host).glob(pattern)))
    return [path for path in found if os.access(path, os.R_OK)]


def _docker_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or "~/.docker").expanduser()
