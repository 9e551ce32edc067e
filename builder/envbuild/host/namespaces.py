"""The script that enters a sandbox. It runs as its own process, on the standard library alone.

Three processes take part: this one, which makes the namespaces; its child, which is process 1
in them and so takes everything with it when it ends; and the user's command.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import sys
from collections.abc import Callable
from typing import Any, NoReturn

_NEW_ALWAYS = 0x0002_0000 | 0x0800_0000 | 0x1000_0000 | 0x2000_0000  # CLONE_NEWNS, IPC, USER and PID
_NEW_OFFLINE = 0x0400_0000 | 0x4000_0000  # CLONE_NEWUTS and NET
_RDONLY, _NOSUID, _NODEV, _NOEXEC = 0x1, 0x2, 0x4, 0x8
_REMOUNT, _BIND, _REC, _PRIVATE = 0x20, 0x1000, 0x4000, 0x40000
_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38
_SIOCSIFFLAGS, _IFF_UP, _MNT_DETACH = 0x8914, 1, 2
_SYS_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_FAILED = 125

_libc = ctypes.CDLL(None, use_errno=True)


def main() -> NoReturn:
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
    if sys.argv[1] == "--probe":
        _unshare(uid=1, network=False)
        _supervise(_probe)
    with open(int(sys.argv[1]), encoding="utf-8") as file:
        settings = json.load(file)
    _unshare(settings["uid"], settings["network"])
    _supervise(lambda: _init(settings))


def _unshare(uid: int, network: bool) -> None:
    maps = {"setgroups": "deny", "uid_map": f"{uid} {os.geteuid()} 1", "gid_map": f"{uid} {os.getegid()} 1"}
    _call("unshare", _NEW_ALWAYS if network else _NEW_ALWAYS | _NEW_OFFLINE)
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    _mount("", "/", "", _REC | _PRIVATE)


def _supervise(task: Callable[[], object]) -> NoReturn:
    """Runs the task in a child, reaps orphans, and ends with the child's status."""
    child = os.fork()
    if child == 0:
        _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
        task()
        os._exit(0)
    for number in (signal.SIGINT, signal.SIGQUIT):  # A terminal sends these to the command itself.
        signal.signal(number, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: os.kill(child, received))
    ended = wait_status = 0
    while ended != child:
        ended, wait_status = os.wait()
    status = os.waitstatus_to_exitcode(wait_status)
    os._exit(128 - status if status < 0 else status)


def _probe() -> None:
    """What restricted hosts refuse even after they have granted the namespaces."""
    _mount("proc", "/proc", "proc", _NOSUID | _NODEV | _NOEXEC)
    _isolate_network()


def _init(settings: dict[str, Any]) -> NoReturn:
    _build_root(settings)
    if not settings["network"]:
        _isolate_network()
    os.chdir(settings["workdir"])
    _supervise(lambda: _execute(settings["command"], settings["env"]))


def _build_root(settings: dict[str, Any]) -> None:
    """A new top folder that holds the image's, so that a mount may also go where the image has none."""
    image, root = settings["image"], settings["stage"]
    if settings["writable"]:
        _mount(image, root, "", _BIND)
    else:
        _mount("tmpfs", root, "tmpfs", data="mode=755")
        blank = tuple(f"{folder}/" for folder in ("/dev", *settings["blank"]))
        targets = [target for _, target, _ in settings["mounts"] if not target.startswith(blank)]
        _show(image, root, "", [target for target in targets if not os.path.lexists(image + target)])
    _mount("proc", f"{root}/proc", "proc", _NOSUID | _NODEV | _NOEXEC)
    _bind("/sys", root, "/sys", writable=False)
    for folder in ("/dev", *settings["blank"]):
        _mount("tmpfs", root + folder, "tmpfs", data="mode=755")
    _devices(root)
    for source, target, writable in settings["mounts"]:
        _bind(source, root, target, writable)
    if not settings["writable"]:
        _mount("", root, "", _REMOUNT | _BIND | _RDONLY)
    os.chdir(root)
    _call("syscall", _SYS_PIVOT_ROOT[os.uname().machine], b".", b".")
    _call("umount2", b".", _MNT_DETACH)


def _show(image: str, root: str, folder: str, absent: list[str]) -> None:
    """Binds what a folder of the image holds. One above an `absent` path is made anew, to give that room."""
    for entry in os.scandir(image + folder):
        path = f"{folder}/{entry.name}"
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), root + path)
        elif entry.is_dir() and any(target.startswith(f"{path}/") for target in absent):
            os.mkdir(root + path)
            _show(image, root, path, absent)
        else:
            _bind(entry.path, root, path, writable=False)


def _devices(root: str) -> None:
    for name in ("null", "zero", "full", "random", "urandom", "tty"):
        if os.path.exists(f"/dev/{name}"):
            _bind(f"/dev/{name}", root, f"/dev/{name}", writable=True)
    for name, kind, data in (("shm", "tmpfs", "mode=1777"), ("pts", "devpts", "newinstance,ptmxmode=0666")):
        os.mkdir(f"{root}/dev/{name}")
        _mount(kind, f"{root}/dev/{name}", kind, _NOSUID, data)
    streams = {name: f"/proc/self/fd/{fd}" for fd, name in enumerate(("stdin", "stdout", "stderr"))}
    for name, target in {"fd": "/proc/self/fd", "ptmx": "pts/ptmx", **streams}.items():
        os.symlink(target, f"{root}/dev/{name}")


def _bind(source: str, root: str, target: str, writable: bool) -> None:
    place = os.path.realpath(root + target)
    if not place.startswith(f"{root}/"):
        raise OSError(f"{target} is a link that leads out of the image")
    if not os.path.exists(place):
        os.makedirs(place if os.path.isdir(source) else os.path.dirname(place), exist_ok=True)
        if not os.path.isdir(source):
            os.close(os.open(place, os.O_CREAT))
    _mount(source, place, "", _BIND | _REC)
    if not writable:
        # The kernel refuses a remount that would drop a restriction of the host's.
        kept = os.statvfs(place).f_flag & (_NOSUID | _NODEV | _NOEXEC)
        _mount("", place, "", _REMOUNT | _BIND | _RDONLY | kept)


def _isolate_network() -> None:
    socket.sethostname("localhost")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _execute(command: list[str], env: dict[str, str]) -> NoReturn:
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that.
        signal.signal(number, signal.SIG_DFL)
    places = [""] if "/" in command[0] else env["PATH"].split(":")
    status, reason = 127, "not found in the image"
    for place in places:
        try:
            os.execve(os.path.join(place, command[0]), command, env)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            status, reason = 126, str(error.strerror)
    os.write(2, os.fsencode(f"{command[0]}: {reason}\n"))
    os._exit(status)


def _mount(source: str, target: str, kind: str, flags: int = 0, data: str = "") -> None:
    texts = [os.fsencode(text) or None for text in (source, target, kind, data)]
    _call("mount", *texts[:3], ctypes.c_ulong(flags), texts[3], what=f"mount {target}")


def _call(name: str, *arguments: object, what: str = "") -> None:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    if getattr(_libc, name)(*words) == -1:
        raise OSError(f"{what or name}: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    try:
        main()
    except OSError as failure:
        os.write(2, os.fsencode(f"sandbox: {failure}\n"))
        os._exit(_FAILED)
