"""Which runners there are, and choosing one."""

from envbuild.base.errors import EnvbuildError, UsageError, suggest
from envbuild.model.session import Session
from envbuild.runtime.protocol import Runner

NAMES = ("sandbox", "docker", "apptainer")
"""Those for this machine, fastest first."""
CLUSTERS = ("slurm", "kubernetes")


def choose(session: Session, name: str | None, builder: str = "native") -> Runner:
    """The named runner, else the fastest that has the hardware, else the fastest that works."""
    if builder == "docker":
        if name not in (None, "docker"):
            raise UsageError("Only Docker can run an image that Docker built.", "Use --runner docker.")
        name = "docker"
    if name:
        if name in CLUSTERS:
            fix = "Submit your own job, as in: srun envbuild run PROFILE --runner apptainer -- COMMAND"
            if name == "kubernetes":
                fix = "Push the image, and name it in a Job of your own."
            raise UsageError(f"The {name} runner runs only the smoke suite.", fix)
        if name not in NAMES:
            raise UsageError(f"There is no runner named {name!r}.", suggest(name, NAMES + CLUSTERS))
        return _start(session, name)
    working, refusals = [], []
    for candidate in NAMES:
        try:
            runner = _start(session, candidate)
        except EnvbuildError as error:
            refusals.append(f"  {candidate}: {error.cause} {error.fix}")
            continue
        if session.profile.hardware.gpu is None or runner.has_gpu:
            return runner
        working.append(runner)
    if working:
        return working[0]
    raise EnvbuildError(
        "\n".join(["No runner can start an image here.", *refusals]),
        "`envbuild build` needs no runner, and `envbuild smoke PROFILE --python EXE` checks an environment.",
    )


def _start(session: Session, name: str) -> Runner:
    if name == "sandbox":
        from envbuild.runtime.sandbox import Sandbox

        return Sandbox(session.cache, session.profile.hardware.arch)
    if name == "apptainer":
        from envbuild.runtime.apptainer import Apptainer

        return Apptainer(session.cache, session.profile.hardware.arch)
    from envbuild.runtime.docker import Docker

    return Docker(session)
