"""Answering a registry's challenge, with a password or with tokens that are renewed as they age."""

import base64
import re
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode
from urllib.request import parse_http_list

from envbuild.base.errors import EnvbuildError
from envbuild.net.registry.logins import Login, find_login, login_command

Scopes = tuple[str, ...]
Ask = Callable[[str, str | None, bytes | None], Mapping[str, Any] | None]
"""Sends a login or a form to a token service. Gives its answer, or None if it refuses."""

_DEFAULT_LIFETIME = 60


class Denied(EnvbuildError):
    """The registry wants a login, or another one."""


class Authorizer:
    def __init__(self, host: str, repository: str, ask: Ask) -> None:
        self._host = host
        self._repository = repository
        self._ask = ask
        self._mutex = threading.Lock()
        self._login = Login()
        self._scheme = ""
        self._challenge: Mapping[str, str] = {}
        self._tokens: dict[Scopes, tuple[str, float]] = {}
        self._secrets: list[str] = []

    def header(self, scopes: Scopes) -> str | None:
        """The value of `Authorization`, once the registry has asked for one."""
        with self._mutex:
            if self._scheme != "bearer":
                return self._basic() if self._scheme else None
            if scopes not in self._tokens or time.time() >= self._tokens[scopes][1]:
                self._tokens[scopes] = self._new_token(scopes)
            return self._tokens[scopes][0]

    def refused(self, scopes: Scopes, used: str | None, challenge: str) -> None:
        """Takes note of a 401. The login is read again, since those from helpers expire too."""
        with self._mutex:
            current = self._tokens.get(scopes, (None,))[0] if self._scheme == "bearer" else self._basic()
            if used != current:  # Another thread has seen to it.
                return
            self._tokens.pop(scopes, None)
            self._read_login()
            if bearer := re.search(r"(?:^|,)\s*bearer\s+(.*)", challenge, re.IGNORECASE):
                pairs = (item.partition("=") for item in parse_http_list(bearer[1]))
                self._challenge = {key.strip().lower(): value.strip().strip('"') for key, _, value in pairs}
                self._scheme = "bearer"
            elif not self._scheme:
                self._scheme = "basic"

    def denial(self, what: str) -> Denied:
        if self._login.password or self._login.identity_token:
            return Denied(
                f"{self._host} refused your login for {what}.",
                f"Check the name and the account's access. `{login_command(self._host)}` renews the login.",
            )
        return Denied(
            f"{self._host} wants a login for {what}, or has no such repository.",
            self._login.trouble or f"Check the name, and run `{login_command(self._host)}`.",
        )

    def scrub(self, text: str) -> str:
        """A server's words, less any secret that it repeats."""
        for secret in sorted(filter(None, self._secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def _read_login(self) -> bool:
        """Whether it has changed."""
        before = self._login
        self._login = find_login(self._host, self._repository)
        encoded = (self._basic() or "").removeprefix("Basic ")
        self._secrets += [self._login.password, self._login.identity_token, encoded]
        return self._login != before

    def _basic(self) -> str | None:
        pair = f"{self._login.user}:{self._login.password}".encode()
        return f"Basic {base64.b64encode(pair).decode()}" if self._login.password else None

    def _new_token(self, scopes: Scopes) -> tuple[str, float]:
        asked = time.time()
        answer = self._request_token(scopes)
        if answer is None and self._read_login():
            answer = self._request_token(scopes)
        answer = answer or {}
        token = answer.get("token") or answer.get("access_token")
        if not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
            raise self.denial(" and ".join(scope.split(":")[1] for scope in scopes))
        self._secrets.append(token)
        lifetime = answer.get("expires_in")
        lifetime = lifetime if isinstance(lifetime, int) and lifetime > 0 else _DEFAULT_LIFETIME
        return f"Bearer {token}", asked + lifetime * 0.75

    def _request_token(self, scopes: Scopes) -> Mapping[str, Any] | None:
        realm = self._challenge.get("realm", "")
        service = self._challenge.get("service")
        # Some registries have a scope of their own, as ECR Public has "aws".
        offered = self._challenge.get("scope", "").split()
        scopes += tuple(scope for scope in offered if not scope.startswith("repository:"))
        fields = [("service", service)] if service else []
        if refresh := self._login.identity_token:
            fields += [("grant_type", "refresh_token"), ("refresh_token", refresh)]
            fields += [("client_id", "envbuild"), ("scope", " ".join(scopes))]
            return self._ask(realm, None, urlencode(fields).encode())
        fields += [("scope", scope) for scope in scopes]
        return self._ask(with_query(realm, urlencode(fields)), self._basic(), None)


def with_query(url: str, query: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}{query}"
