"""`envbuild run`."""

from collections.abc import Mapping, Sequence

from envbuild.api.steps import Builder, lock_and_build
from envbuild.base.errors import UsageError, explained
from envbuild.base.files import PathLike, absolute
from envbuild.base.progress import SILENT, Progress
from envbuild.environments.portable import isolated, state
from envbuild.environments.profiles import require_same
from envbuild.model.session import ProfileRef, open_session
from envbuild.runtime import runners
from envbuild.runtime.job import Job, Sink
from envbuild.runtime.process import run_process, write_stderr
from envbuild.runtime.user_job import user_job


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
        job = user_job(session.cache, command, env or {}, volumes, stdout)
        chosen = runners.choose(session, runner, builder)
        _, built = lock_and_build(Builder(session, builder, unpack=chosen.needs_files), locked)
        return chosen.run(built, job, progress)


def run_in_venv(
    venv: PathLike,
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
