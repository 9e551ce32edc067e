"""Commits of git repositories. The user's own git does the work, so their logins and settings hold."""

import os
import re
import subprocess
from datetime import UTC, date, datetime
from pathlib import Path

from envbuild.base import files
from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.base.files import fingerprint
from envbuild.base.progress import Progress
from envbuild.model.profile.addresses import Address
from envbuild.resolve.sources.folders import asks_git, pack

_SETTINGS = (
    "core.autocrlf=false",
    "core.eol=lf",
    "core.hooksPath=/dev/null",
    "gc.auto=0",
    "maintenance.auto=0",
)
# Set while a git hook runs, these would lead every command to the user's own repository.
_OF_ANOTHER_REPOSITORY = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR|NAMESPACE)")
_WITH_ADDRESSES = re.compile(r"\.git/(modules/.+/)?(config|FETCH_HEAD|logs(/.*)?)")
_EVERYTHING = ("--tags", "origin", "+refs/heads/*:refs/remotes/origin/*")
_FIX = "Check the address, the network, and that `git clone` of it works without asking for a password."


def commit_of(address: Address, cache: Cache) -> str:
    """The commit that the address's ref names today."""
    ref = address.ref or "HEAD"
    if re.fullmatch(r"[0-9a-fA-F]{40}", ref):
        return ref.lower()
    clone = _Clone(address, cache.scratch())
    lines = clone.git("ls-remote", "origin", ref, f"{ref}^{{}}").splitlines()
    commits = {name: commit for commit, _, name in (line.partition("\t") for line in lines)}
    for name in (ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
        if name in commits:
            return commits.get(f"{name}^{{}}", commits[name])
    if re.fullmatch(r"[0-9a-fA-F]{4,39}", ref):
        known = cache.entry("sources", fingerprint("commit", address.url, ref.lower()))
        if not known.exists():
            clone.fetch_all_commits()
            found = [each for each in clone.git("rev-list", "--all").split() if each.startswith(ref.lower())]
            if len(found) == 1:
                files.write(known, found[0].encode())
        if known.exists():
            return known.read_text(encoding="ascii")
    fix = "Correct what follows the @. A commit that is on no branch needs all of its 40 digits."
    raise EnvbuildError(f"{address.url} has no branch, tag or commit {ref!r}.", fix)


def weekly_commits(address: Address, commit: str, cache: Cache) -> list[tuple[str, date]]:
    """The last of each week that leads up to `commit`, oldest first. None if the address pins its commit."""
    clone = _Clone(address, cache.scratch())
    if address.ref and not clone.git("ls-remote", "--heads", "origin", f"refs/heads/{address.ref}"):
        return []
    clone.fetch_all_commits()
    weeks = {}
    for line in clone.git("log", "--first-parent", "--reverse", "--format=%H %ct", commit).splitlines():
        found, seconds = line.split()
        day = datetime.fromtimestamp(int(seconds), UTC).date()
        if found != commit:
            weeks[day.isocalendar()[:2]] = (found, day)
    return list(weeks.values())


def archive_of(address: Address, commit: str, cache: Cache, progress: Progress) -> Path:
    """The commit's files with its submodules, and with its history if the package's version needs that."""
    archive = cache.entry("sources", f"{fingerprint(commit, address.subdirectory)}.tar")
    with cache.exclusive(archive.name):
        if not archive.exists():
            progress.note(f"Fetching {address.url}, commit {commit[:12]}")
            clone = _Clone(address, cache.scratch())
            clone.check_out(commit)
            with_history = asks_git(clone.folder / address.subdirectory)
            if with_history:
                clone.add_history()
            pack(clone.folder, clone.paths(with_history), archive)
    return archive


class _Clone:
    def __init__(self, address: Address, folder: Path) -> None:
        self.folder = folder
        self._address = address
        self.git("init", "--template=")
        self.git("remote", "add", "origin", address.url)

    def fetch_all_commits(self) -> None:
        # A server of plain files refuses a depth. Given a filter, git would fetch from it without end.
        is_plain = self._run("fetch", "--depth=1", "origin", "HEAD").returncode
        self.git("fetch", *([] if is_plain else self._only_commits()), *_EVERYTHING)

    def check_out(self, commit: str) -> None:
        if self._run("fetch", "--depth=1", "origin", commit).returncode:  # Not every server allows it.
            self.git("fetch", *_EVERYTHING)
        if self._run("cat-file", "-e", f"{commit}^{{commit}}").returncode:
            fix = "If its history was rewritten, name another commit, or lock with --upgrade-package."
            raise EnvbuildError(f"{self._address.url} does not have the commit {commit}.", fix)
        self.git("checkout", "--detach", commit)
        if (self.folder / ".gitmodules").exists():
            # git keeps a repository on a server from reading the repositories of this machine.
            is_local = self.git("ls-remote", "--get-url", "origin").startswith(("file:", "/"))
            allowed = ["-c", "protocol.file.allow=always"] if is_local else []
            self.git(*allowed, "submodule", "update", "--init", "--recursive")

    def add_history(self) -> None:
        if options := self._only_commits():
            self.git("fetch", *options, "--tags", "origin", self.git("rev-parse", "HEAD").strip())

    def _only_commits(self) -> list[str]:
        """The options that complete a shallow clone's history, without the files of each commit."""
        return ["--unshallow", "--filter=tree:0"] if (self.folder / ".git/shallow").exists() else []

    def paths(self, with_history: bool) -> list[Path]:
        def is_wanted(path: Path) -> bool:
            inner = path.relative_to(self.folder)
            if with_history:
                return not _WITH_ADDRESSES.fullmatch(inner.as_posix())
            return ".git" not in inner.parts

        return sorted(filter(is_wanted, self.folder.rglob("*")))

    def git(self, *arguments: str) -> str:
        result = self._run(*arguments)
        if result.returncode:
            said = result.stderr.strip()[-1000:]
            raise EnvbuildError(f"git could not read {self._address.url}\n{said}", _FIX)
        return result.stdout

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        env = {
            name: value for name, value in os.environ.items() if not _OF_ANOTHER_REPOSITORY.fullmatch(name)
        }
        try:
            return subprocess.run(
                ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments],
                cwd=self.folder,
                env={"GIT_TERMINAL_PROMPT": "0", **env},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
        except FileNotFoundError:
            raise EnvbuildError(f"Reading {self._address.url} takes git.", "Install git.") from None
