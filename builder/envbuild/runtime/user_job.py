"""A user's own command as a job: with the network, the current folder, and a few of the host's variables."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from envbuild.base.cache import Cache
from envbuild.base.errors import UsageError
from envbuild.model import layout
from envbuild.runtime.job import Job, Mount, Sink

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_HUB = (
    "HF_ENDPOINT",
    *(f"HF_HUB_{name}" for name in ("OFFLINE", "DISABLE_XET", "DOWNLOAD_TIMEOUT", "ETAG_TIMEOUT")),
)
_PASSED_ON = ("TERM", "CUDA_VISIBLE_DEVICES", *_HUB, *_PROXIES, *map(str.lower, _PROXIES))
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")
_CERTIFICATES = "/run/host-certificates.crt"


def user_job(
    cache: Cache, command: Sequence[str], env: Mapping[str, str], volumes: Sequence[str], stdout: Sink | None
) -> Job:
    home = cache.root / "home"
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    mounts = [Mount(home, layout.HOME), Mount(Path.cwd(), layout.WORKDIR), *map(_mount, volumes)]
    variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    # Behind a proxy with its own authority, the image's certificates reach nothing.
    named = [os.environ.get(name, "") for name in _CERTIFICATE_VARIABLES]
    if certificates := next(filter(os.path.isfile, named), None):
        mounts.append(Mount(Path(certificates).resolve(), _CERTIFICATES, writable=False))
        variables |= dict.fromkeys(_CERTIFICATE_VARIABLES, _CERTIFICATES)
    return Job(command, network=True, mounts=mounts, env={**variables, **env}, stdout=stdout)


def _mount(volume: str) -> Mount:
    text, _, target = volume.removesuffix(":ro").removesuffix(":rw").partition(":")
    source = Path(text).expanduser().resolve()
    if not text or not source.exists():
        raise UsageError(f"{text!r} does not exist.", "Write a volume as SOURCE[:TARGET][:ro].")
    target = os.path.normpath(target or source)
    if not target.startswith("/") or not target.strip("/"):
        raise UsageError(
            f"{target!r} is no place in the image.", "Give an absolute folder, as in data:/data."
        )
    return Mount(source, target, writable=not volume.endswith(":ro"))
