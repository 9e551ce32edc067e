"""Starting real daemons in a private folder, and stopping them."""

import socket
import subprocess
import time
from contextlib import ExitStack


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


class Daemons(ExitStack):
    def __init__(self, folder):
        super().__init__()
        folder.mkdir()
        self.folder, self.processes = folder, {}

    def __enter__(self):
        with ExitStack() as undo:
            undo.callback(self.close)
            self.begin()
            undo.pop_all()
        return self

    def start(self, name, *command, kill=False):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder
            )
        self.processes[name] = process
        self.callback(process.wait)
        self.callback(process.kill if kill else process.terminate)

    def until(self, condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            dead = [name for name, process in self.processes.items() if process.poll() is not None]
            if dead or time.monotonic() > deadline:
                logs = (self.folder / f"{name}.log" for name in dead or self.processes)
                raise AssertionError("\n".join(f"{log}:\n{log.read_text()[-2500:]}" for log in logs))
            time.sleep(0.2)
        return value


def output(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()
