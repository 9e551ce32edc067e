"""Running a user's own command in a profile's image, or in a venv."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from envbuild.api.build import build_image
from envbuild.api.install import absolute
from envbuild.api.smoke import choose_runner
from envbuild.base.errors import UsageError, explained
from envbuild.base.progress import SILENT, Progress
from envbuild.environments.portable import isolated, state
from envbuild.environments.profiles import require_same
from envbuild.model import layout
from envbuild.model.session import ProfileRef, open_session
from envbuild.runtime.job import Job, Mount, Sink
from envbuild.runtime.process import run_process, write_stderr

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_HUB = (
    "HF_ENDPOINT",
    *(f"HF_HUB_{name}" for name in ("OFFLINE", "DISABLE_XET", "DOWNLOAD_TIMEOUT", "ETAG_TIMEOUT")),
)
_PASSED_ON = ("TERM", "CUDA_VISIBLE_DEVICES", *_HUB, *_PROXIES, *map(str.lower, _PROXIES))
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")
_CERTIFICATES = "/run/host-certificates.crt"


def run(
    profile: ProfileRef,
    command: Sequence[str],
    *,
    env: Mapping[str, str] | None = None,
    volumes: Sequence[str] = (),
    runner: str | None = None,
    builder: str = "native",
    locked: bool = False,
    stdout: Sink | None = None,
    progress: Progress = SILENT,
) -> int:
    """Runs the command with the GPUs, the network and the current folder, and returns its exit status.

    Each of `volumes` is `SOURCE[:TARGET][:ro]`. The home folder is kept between runs, in the cache.
    """
    _require_words(command)
    with open_session(profile, progress) as session:
        home = session.cache.root / "home"
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        mounts = [Mount(home, layout.HOME), Mount(Path.cwd(), layout.WORKDIR), *map(_mount, volumes)]
        variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        # Behind a proxy with its own authority, the image's certificates reach nothing.
        if bundle := next(
            filter(os.path.isfile, (os.environ.get(n, "") for n in _CERTIFICATE_VARIABLES)), None
        ):
            mounts.append(Mount(Path(bundle).resolve(), _CERTIFICATES, writable=False))
            variables |= dict.fromkeys(_CERTIFICATE_VARIABLES, _CERTIFICATES)
        variables |= env or {}
        chosen = choose_runner(session, runner, builder)
        _, built = build_image(session, builder, locked, unpack=chosen.needs_files)
        return chosen.run(
            built, Job(command, network=True, mounts=mounts, env=variables, stdout=stdout), progress
        )


def run_in_venv(
    venv: str | os.PathLike[str],
    command: Sequence[str],
    *,
    profile: ProfileRef | None = None,
    env: Mapping[str, str] | None = None,
    stdout: Sink | None = None,
    stderr: Sink | None = None,
) -> int:
    """Runs the command in a venv that `install` made, and returns its exit status.

    If `profile` is given, the venv must be of that profile.
    """
    _require_words(command)
    with explained():
        folder = absolute(venv)
        require_same(profile, state.settings_of(folder)["profile"], folder)
        variables = isolated.environment(folder) | dict(env or {})
        job = Job(command, stdout=stdout, stderr=stderr)
        try:
            return run_process(command, job, variables)
        except (FileNotFoundError, PermissionError) as error:  # The statuses of a shell
            (stderr or write_stderr)(f"envbuild: {command[0]}: {error.strerror}\n".encode(errors="replace"))
            return 127 if isinstance(error, FileNotFoundError) else 126


def _require_words(command: Sequence[str]) -> None:
    if not command or isinstance(command, str):
        raise UsageError("There is no command to run.", "Give its words: envbuild run cpu -- python train.py")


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
