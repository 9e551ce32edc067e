"""The docker runner."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from typing import Any

from docker.errors import APIError
from docker.models.containers import Container
from docker.types import DeviceRequest, Mount
from docker.utils.socket import STDERR, frames_iter

from envbuild.base.errors import UsageError
from envbuild.base.progress import Progress
from envbuild.host import nvidia
from envbuild.image.built import Built
from envbuild.image.engine import Engine, docker_errors
from envbuild.model import layout
from envbuild.model.session import Session
from envbuild.runtime.job import Job
from envbuild.runtime.process import write_stderr, write_stdout


class Docker:
    name = "docker"
    needs_files = False

    def __init__(self, session: Session) -> None:
        self._store = session.store
        self._engine = session.resources.enter_context(Engine())

    @property
    def has_gpu(self) -> bool:
        engine = self._engine
        # A local engine keeps its nvidia runtime on a machine whose GPU is gone.
        return nvidia.has_gpu() if engine.is_local else "nvidia" in engine.info.get("Runtimes", {})

    def run(self, built: Built, job: Job, progress: Progress) -> int:
        engine = self._engine
        if job.mounts and not engine.is_local:
            fix = "Run envbuild on that machine, or use --runner sandbox."
            raise UsageError(f"The Docker engine at {engine.host} cannot see this machine's folders.", fix)
        image = engine.load(built.image, built.tag, self._store, progress) if built.image else built.id
        tty = job.attached and os.isatty(0) and os.isatty(1)
        with docker_errors():
            options = self._options(built, job, tty)
            container = engine.client.containers.create(image, list(job.command), **options)
            try:
                return _start_and_wait(container, job, tty)
            finally:
                container.remove(force=True)

    def _options(self, built: Built, job: Job, tty: bool) -> dict[str, Any]:
        info = self._engine.info
        options: dict[str, Any] = {
            "environment": {"HOME": layout.HOME, "USER": layout.USER, **job.env},
            "mounts": [Mount(m.target, str(m.source), "bind", read_only=not m.writable) for m in job.mounts],
            # Docker's 64 MB is too little for data loaders and NCCL. Only what is used takes memory.
            "shm_size": max(info.get("MemTotal", 0) // 2, 1 << 30),
            "init": True,
            "stdin_open": job.attached,
            "tty": tty,
        }
        if job.mounts:  # What the job writes there must belong to the user, who is root in a rootless engine.
            rootless = "rootless" in str(info.get("SecurityOptions"))
            options["user"] = "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"
        if not job.network:
            options |= {"network_mode": "none", "hostname": "localhost"}
        elif self._engine.is_local:  # As in the sandbox: ports open on this machine.
            options["network_mode"] = "host"
        if built.plan.profile.hardware.gpu and self.has_gpu:
            options["device_requests"] = [DeviceRequest(count=-1, capabilities=[["gpu"]])]
        return options


def _start_and_wait(container: Container, job: Job, tty: bool) -> int:
    channels = {"stdin": int(job.attached), "stdout": 1, "stderr": 1, "stream": 1}
    stream = container.attach_socket(params=channels)
    container.start()
    stdout, stderr = job.stdout or write_stdout, job.stderr or write_stderr
    forwarding = _forwarding(container, getattr(stream, "_sock", stream), tty)
    with forwarding if job.attached else nullcontext(), closing(stream):
        for channel, data in frames_iter(stream, tty):
            write = stderr if channel == STDERR else stdout
            write(data)
        return int(container.wait()["StatusCode"])


@contextmanager
def _forwarding(container: Container, connection: Any, tty: bool) -> Iterator[None]:
    """Passes this process's input, Ctrl-C and window size on to the container."""

    def send_input() -> None:
        with suppress(OSError):
            while data := os.read(0, 1 << 16):
                connection.sendall(data)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)

    def pass_on(number: int, _: object = None) -> None:
        with suppress(APIError):  # It may just have ended.
            if number == signal.SIGINT:
                container.kill("SIGINT")
            elif tty:
                container.resize(*reversed(os.get_terminal_size()))

    import termios  # Not at the top, since Windows lacks it.
    from tty import setraw

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGWINCH):
                previous = signal.signal(number, pass_on)
                restore.callback(signal.signal, number, previous)
        if tty:
            restore.callback(termios.tcsetattr, sys.stdin, termios.TCSADRAIN, termios.tcgetattr(sys.stdin))
            setraw(sys.stdin)
            pass_on(signal.SIGWINCH)
        threading.Thread(target=send_input, daemon=True).start()
        yield
