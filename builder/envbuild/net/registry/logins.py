"""The logins and certificates that Docker keeps for a registry."""

import json
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from envbuild.base.errors import UsageError


@dataclass(frozen=True)
class Login:
    user: str = ""
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)
    trouble: str = ""
    """Why there is none. Public images need none, so this is told only after a refusal."""


def find_login(host: str) -> Login:
    path = _docker_folder() / "config.json"
    if not path.is_file():
        return Login()
    from docker.auth import AuthConfig
    from docker.errors import DockerException

    # The errors of both steps may quote a secret, so neither is passed on.
    try:
        data = json.loads(path.read_text(encoding="utf-8-sig").strip() or "{}")
        config = AuthConfig({key: data[key] for key in ("credsStore", "credHelpers") if data.get(key)})
        entries = (data.get("auths") or {}).items()
        filled = {name: {key: value for key, value in entry.items() if value} for name, entry in entries}
        parsed = AuthConfig.parse_auth(filled)
        config["auths"] = {name: parsed[name] or entry for name, entry in filled.items()}
        helper = config.get_credential_store(host)
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise UsageError(
            f"{path} is not a valid Docker config.", f"Correct or move it, then run `docker login {host}`."
        ) from None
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
