"""Resolving Debian packages with a private apt, which checks the archive's signatures."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from isal import igzip

from envbuild.base import debfile
from envbuild.base.archives import files_in_tar
from envbuild.base.errors import EnvbuildError, UnsatisfiableError
from envbuild.base.progress import Progress
from envbuild.compat.platforms import Arch, Release
from envbuild.model.lock import Deb, DebGoneError
from envbuild.model.lock_file import shipped_locks
from envbuild.model.profile import Profile
from envbuild.net.packages.fetcher import Fetcher
from envbuild.net.packages.mirrors import MAIN, SECURITY, snapshots
from envbuild.resolve import apt_program

HOST_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

_URI_LINE = re.compile(r"^'[^']*/(pool/[^']+)' ([^_ ]+)_(\S+)_\w+\.deb (\d+) ?(\S*)$", re.MULTILINE)


class Apt:
    def __init__(self, fetcher: Fetcher, release: Release, arch: Arch, progress: Progress) -> None:
        self._fetcher = fetcher
        self._release = release
        self._arch = arch
        self._progress = progress
        self._today = datetime.now(UTC).date().isoformat()

    def install(self, wanted: Iterable[str], installed: Sequence[Deb] = ()) -> dict[str, Deb]:
        """What apt would fetch to add `wanted` to `installed`: new packages, and upgrades it cannot avoid."""
        paths = self._fetcher.fetch_all(installed, self._progress)
        stanzas = [debfile.installed_stanza(debfile.control_files(path)["control"]) for path in paths]
        (self._folder / "status").write_text("\n".join(stanzas), encoding="utf-8")
        flags = ["--print-uris", "--yes", "--no-remove", *(["--fix-broken"] if installed else [])]
        result = self._run(self._folder, "install", *flags, "--", *wanted)
        if result.returncode:
            said = result.stdout.partition("Building dependency tree...")[2] + result.stderr
            raise UnsatisfiableError(
                f"apt cannot install that on Debian {self._release.suite}:\n{said.strip()}",
                "Correct the profile's apt list. Only Debian's main component is searched.",
            )
        debs = {}
        for path, name, version, size, checksum in _URI_LINE.findall(result.stdout):
            archive = SECURITY if path.startswith("pool/updates/") else MAIN
            if not checksum.startswith("SHA256:"):
                raise EnvbuildError(
                    f"The mirror lists no sha256 for {name}.", "Use a complete Debian mirror."
                )
            sha256 = checksum.removeprefix("SHA256:")
            seen = self._days.get(archive, self._today)
            debs[name] = Deb(name, unquote(version), archive, unquote(path), int(size), sha256, seen)
        return debs

    def package_with(self, path: str, word: str) -> str | None:
        """The plainest package with a file whose path below / or /usr fits that pattern, and has the word."""
        line, needle = re.compile(rf"(?:usr/)?(?:{path})\s+(\S+)$"), word.encode()
        packages = []
        for listing in self._contents:
            with igzip.open(listing) as file:
                near = [each.decode(errors="replace") for each in file if needle in each]
            for match in filter(None, map(line.match, near)):
                packages += [each.rpartition("/")[2] for each in match[1].split(",")]
        return min(packages, key=lambda package: (len(package), package), default=None)

    @cached_property
    def _contents(self) -> list[Path]:
        """The archive's lists of files. Each line has a path, and the packages that have it."""
        folder, target = self._folder, "Acquire::IndexTargets::deb::Contents-deb"
        self._progress.note("Reading the list of Debian's files")
        keys = {"MetaKey": "$(COMPONENT)/Contents-$(ARCHITECTURE)", "Description": "$(RELEASE) Contents"}
        keys |= {"ShortDescription": "Contents", "KeepCompressed": "true", "KeepCompressedAs": "gz"}
        self._update(folder, *(f"--option={target}::{key}={value}" for key, value in keys.items()))
        return sorted(folder.glob("lists/*_Contents-*.gz"))

    @cached_property
    def _folder(self) -> Path:
        """apt's settings and freshly verified package lists."""
        self._progress.note(f"Reading Debian {self._release.suite}'s package lists")
        folder = self._fetcher.cache.scratch()
        for name in ("empty", "lists/partial", "archives/partial"):
            (folder / name).mkdir(parents=True)
        (folder / "status").touch()
        (folder / "sources.list").write_text(self._sources(folder), encoding="utf-8")
        (folder / "apt.conf").write_text(self._settings(folder), encoding="utf-8")
        self._update(folder)
        return folder

    def _update(self, folder: Path, *options: str) -> None:
        result = self._run(folder, "update", *options)
        if result.returncode:
            raise EnvbuildError(
                f"apt could not read and verify Debian's package lists:\n{result.stderr.strip()}",
                "Check the network, or set ENVBUILD_DEBIAN_MIRROR to a Debian mirror.",
            )

    def _sources(self, folder: Path) -> str:
        keyrings = [Path(shutil.copyfile(HOST_KEYRING, folder / "host.gpg"))] if HOST_KEYRING.exists() else []
        if shipped := _shipped_keyring():
            with suppress(DebGoneError):  # Then this is the run that pins a newer one.
                keyrings.append(self._unpack_keyring(shipped, folder))
        if not keyrings:
            raise EnvbuildError("Debian's signing keys are missing.", "Install debian-archive-keyring.")
        lines = []
        for archive, suffix in ((MAIN, ""), (MAIN, "-updates"), (SECURITY, "-security")):
            roots = [*self._fetcher.mirrors[archive], *snapshots(archive, self._today)]
            if not roots:
                raise EnvbuildError(f"No mirror of {archive} is known.", "Set ENVBUILD_DEBIAN_MIRROR.")
            signed_by = ",".join(str(path).replace("%", "%25").replace(" ", "%20") for path in keyrings)
            lines.append(f"deb [signed-by={signed_by}] {roots[0]} {self._release.suite}{suffix} main\n")
        return "".join(lines)

    def _unpack_keyring(self, deb: Deb, folder: Path) -> Path:
        with debfile.part(self._fetcher.fetch(deb), "data") as data:
            for _, content in files_in_tar(data, lambda name: Path(name).stem == HOST_KEYRING.stem):
                (folder / HOST_KEYRING.name).write_bytes(content.read())
        return folder / HOST_KEYRING.name

    def _settings(self, folder: Path) -> str:
        settings = {
            **dict.fromkeys(("Dir::Etc::parts", "Dir::Etc::sourceparts"), folder / "empty"),
            **dict.fromkeys(("Dir::Etc::preferencesparts", "Dir::Etc::trustedparts"), folder / "empty"),
            **dict.fromkeys(("Dir::Etc::main", "Dir::Etc::preferences", "Dir::Etc::trusted"), os.devnull),
            **dict.fromkeys(("Dir::State", "Dir::Cache", "Dir::Log"), folder),
            **dict.fromkeys(("APT::Architecture", "APT::Architectures::"), self._arch.debian),
            "Dir::Etc::sourcelist": folder / "sources.list",
            "Dir::State::status": folder / "status",
            "APT::Install-Recommends": "false",
            "APT::Cmd::Pattern-Only": "true",
            "APT::Update::Error-Mode": "any",
            "APT::Sandbox::User": "root",
            "Acquire::Languages": "none",
            "Acquire::ForceHash": "SHA256",
            "Acquire::Retries": "3",
            "Debug::NoLocking": "true",
        }
        lines = [f'{name} "{value}";' for name, value in settings.items()]
        return "\n".join([*lines, *apt_program.host_settings(self._fetcher, folder), ""])

    def _run(self, folder: Path, *arguments: str) -> apt_program.Done:
        return apt_program.run(self._fetcher, folder, arguments, self._progress)

    @cached_property
    def _days(self) -> dict[str, str]:
        """When each archive was as the mirror shows it. A mirror may lag, so that is not always today."""
        days: dict[str, str] = {}
        for path in self._folder.glob("lists/*Release"):
            archive = SECURITY if re.search(r"-security_(In)?Release$", path.name) else MAIN
            for date in re.findall(r"^Date: (.+)$", path.read_text(encoding="utf-8"), re.MULTILINE):
                days[archive] = max(days.get(archive, ""), parsedate_to_datetime(date).date().isoformat())
        return days


def open_apt(profile: Profile, fetcher: Fetcher, progress: Progress) -> Apt:
    """The same one for the fetcher's life, so that the package lists are read once."""
    release, arch = profile.release, profile.hardware.arch
    return fetcher.once((release, arch), lambda: Apt(fetcher, release, arch, progress))


def _shipped_keyring() -> Deb | None:
    """For hosts whose own is missing or old."""
    keyrings = [deb for lock in shipped_locks() for deb in lock.base if deb.name == HOST_KEYRING.stem]
    return max(keyrings, key=lambda deb: deb.version, default=None)
