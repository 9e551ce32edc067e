"""What the maintainer scripts of the base would set up. They never run, so that any machine can build it."""

import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from envbuild.compat.platforms import Arch
from envbuild.image.native.dpkg import DPKG, LEFT_OUT, System
from envbuild.image.native.ldcache import ld_cache
from envbuild.model import layout
from envbuild.oci.tree import follow_in
from envbuild.oci.writer import LayerWriter

_FOLDERS = (
    *("media", "mnt", "opt", "srv", "var/mail", "var/opt", "etc/opt", "etc/ssl/certs", f"{DPKG}/updates"),
    *(f"usr/local/{name}" for name in ("bin", "etc", "include", "lib", "sbin", "share", "src")),
    layout.DRIVER[1:],
)
_COPIES = {
    "etc/nsswitch.conf": "usr/share/libc-bin/nsswitch.conf",
    "etc/profile": "usr/share/base-files/profile",
    "etc/shells": "usr/share/debianutils/shells",
    "root/.bashrc": "usr/share/base-files/dot.bashrc",
    "root/.profile": "usr/share/base-files/dot.profile",
    # apt's own example names Debian's public mirrors, whichever mirror this build used.
    "etc/apt/sources.list": "usr/share/doc/apt/examples/sources.list",
    "etc/apt/sources.list.d/debian.sources": "usr/share/doc/apt/examples/debian.sources",
}
_TEXTS = {
    f"{DPKG}/info/format": "1\n",
    f"{DPKG}/available": "",
    "etc/hosts": "127.0.0.1 localhost\n::1 localhost ip6-localhost\n",
    "etc/hostname": "localhost\n",
    "etc/resolv.conf": "",
    "etc/environment": "",
    "etc/dpkg/dpkg.cfg.d/envbuild": "".join(f"path-exclude /usr/share/{name}/*\n" for name in LEFT_OUT)
    + "path-include /usr/share/doc/*/copyright\n",
    **{
        f"etc/pam.d/common-{kind}": f"{kind} required pam_unix.so\n"
        for kind in ("auth", "account", "password")
    },
    **{f"etc/pam.d/common-session{end}": "session required pam_unix.so\n" for end in ("", "-noninteractive")},
}


def lay_out(system: System, arch: Arch) -> None:
    """The links of a merged /usr, which must be there before any package."""
    for name in ("bin", "sbin", "lib", *(["lib64"] if arch.name == "x86_64" else [])):
        system.writer.directory(f"usr/{name}")
        system.symlink(name, f"usr/{name}")
    system.writer.directory("run/lock", 0o1777)
    system.symlink("var/run", "/run")
    system.symlink("var/lock", "/run/lock")


def configure_base(system: System) -> None:
    writer = system.writer
    for folder in _FOLDERS:
        writer.directory(folder)
    for path, source in _COPIES.items():
        if data := system.read(source):
            writer.file(path, data)
    for path, text in _TEXTS.items():
        writer.file(path, text.encode())
    writer.file("usr/sbin/policy-rc.d", b"#!/bin/sh\nexit 101\n", 0o755)
    system.symlink("etc/localtime", "/usr/share/zoneinfo/Etc/UTC")
    system.symlink("etc/dpkg/origins/default", "debian")

    _add_user(writer, lambda name: system.read(f"usr/share/base-passwd/{name}.master"))
    _certificates(system)


def configure_own_base(writer: LayerWriter, root: Path) -> None:
    """The user, and the places that runners mount on, for a profile's own base."""

    def found(path: str) -> Path:
        return root / follow_in(root, path)

    def accounts(name: str) -> bytes:
        file = found(f"etc/{name}")
        return file.read_bytes() if file.is_file() else b""

    for folder in (layout.DRIVER, "/mnt", "/run", "/proc", "/dev", "/sys", "/tmp", "/var/tmp"):
        if not found(folder).exists():
            writer.directory(follow_in(root, folder), 0o1777 if folder.endswith("tmp") else 0o755)
    for path in ("etc/hosts", "etc/resolv.conf"):
        if not found(path).is_file() or not found(path).stat().st_size:
            writer.file(path, _TEXTS[path].encode())
    _add_user(writer, accounts)


def _add_user(writer: LayerWriter, accounts: Callable[[str], bytes]) -> None:
    user = f"{layout.USER}:*:{layout.UID}:"
    for name, line in (("passwd", f"{user}{layout.UID}::{layout.HOME}:/bin/bash\n"), ("group", f"{user}\n")):
        if not re.search(rb"^[^:]*:[^:]*:%d:" % layout.UID, accounts(name), re.MULTILINE):
            writer.file(f"etc/{name}", accounts(name) + line.encode())
    writer.directory("home")
    writer.owner = layout.UID
    for folder in (layout.HOME, layout.WORKDIR):
        writer.directory(folder[1:])
    writer.owner = 0


def configure_packages(system: System, arch: Arch) -> None:
    """What any layer of packages needs: alternatives such as `cc` and `awk`, and the linker's cache."""
    best: dict[str, tuple[int, list[tuple[str, str, str]]]] = {}
    for priority, links in (found for script in system.postinsts for found in alternatives(script, arch)):
        name, target = links[0][1:]
        if system.find(target) and f"etc/alternatives/{name}" not in system.links:
            best[name] = max(best.get(name, (priority, links)), (priority, links))
    for link, name, target in (link for _, (_, links) in sorted(best.items()) for link in links):
        if system.find(target):
            system.symlink(f"etc/alternatives/{name}", target)
            system.symlink(link[1:], f"/etc/alternatives/{name}")
    system.writer.file("etc/ld.so.cache", ld_cache(system, arch))


def alternatives(script: str, arch: Arch) -> Iterator[tuple[int, list[tuple[str, str, str]]]]:
    """Each `update-alternatives --install` that is spelled out: its priority, then link, name and target."""
    script = re.sub(r"\$\{?DEB_HOST_MULTIARCH\b\}?", f"{arch.name}-linux-gnu", script.replace("\\\n", " "))
    for command in re.findall(
        r"^[^#\n]*?update-alternatives\b[^\n;|&]*?(--install\s[^\n;|&#]*)", script, re.M
    ):
        try:
            words = shlex.split(command)
            priority = int(words[4])
        except (ValueError, IndexError):
            continue
        triples = [words[n + 1 : n + 4] for n, word in enumerate(words) if word in ("--install", "--slave")]
        literal = [t for t in triples if re.fullmatch(r"/[^$`\s]+ [^$`/\s]+ /[^$`\s]+", " ".join(t))]
        if literal[:1] == triples[:1]:
            yield priority, [(link, name, target) for link, name, target in literal]


def _certificates(system: System) -> None:
    folder = "usr/share/ca-certificates/mozilla"
    names = system.names(folder)
    system.writer.file("etc/ca-certificates.conf", "".join(f"mozilla/{name}\n" for name in names).encode())
    bundle = b"".join(system.read(f"{folder}/{name}").rstrip() + b"\n" for name in names)
    system.writer.file("etc/ssl/certs/ca-certificates.crt", bundle)
