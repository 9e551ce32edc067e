"""Locks in which one failure is gone, each by a change to one package."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import cache, partial

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild.base.errors import UnsatisfiableError, UsageError
from envbuild.compat.requirements import Requirements
from envbuild.compat.sources import COMPANIONS
from envbuild.model.lock import Lock, Upgrade
from envbuild.model.origin import GIT
from envbuild.model.profile import Profile
from envbuild.model.profile.addresses import Address
from envbuild.model.repair import ADDED, HELD, SYSTEM, Repair
from envbuild.net.packages.releases import Release
from envbuild.prove import search, suspects
from envbuild.prove.history import History
from envbuild.prove.lab import Lab, Tried
from envbuild.prove.proof import Failure
from envbuild.resolve.apt import open_apt
from envbuild.resolve.sources import git
from envbuild.resolve.sources.backend import BuildError
from envbuild.resolve.sources.direct import addresses
from envbuild.resolve.system import lock_system
from envbuild.resolve.wheels import lock_wheels


def ranges_of(profile: Profile) -> Requirements:
    return Requirements.of([*profile.packages, *profile.constraints], profile.target)


def _at_commit(lock: Lock, name: str, commit: str) -> Lock:
    """A lock that keeps the package at that commit, and has no wheel of it yet."""
    origins = (replace(each, pin=commit, inputs="") if each.name == name else each for each in lock.origins)
    wheels = (replace(each, sha256="0" * 64) if each.name == name else each for each in lock.wheels)
    return replace(lock, origins=tuple(origins), wheels=tuple(wheels))


class Moves:
    def __init__(self, lab: Lab, start: Tried, failure: Failure, relaxed: Profile | None = None) -> None:
        """With `relaxed` for the session's profile, the moves are only advice, and may go years back."""
        self._lab = lab
        self._session = replace(lab.session, profile=relaxed or lab.session.profile)
        self._ranges = ranges_of(self._session.profile)
        self._start = start
        self._lock = start.lock
        self._failure = failure
        self._history = History(lab.fetcher, self._session.profile, start.lock, any_age=bool(relaxed))

    def __iter__(self) -> Iterator[Lock]:
        """The smallest first. Those that move torch, and so take gigabytes, come last."""
        failure, lock = self._failure, self._lock
        target = lock.target(self._session.profile)
        yield from filter(None, [self._add_system_package()])
        providers = suspects.providers(failure)
        for name in providers:
            if name in lock.packages:
                yield from self.of(name)
            elif self._may_add(name):
                yield from filter(None, [self._add(name)])
        seen = set(providers)
        for name in suspects.to_move(failure, lock, target, self._history.uploaded):
            if name not in seen:
                seen.add(name)
                yield from self.of(name)
        for name in failure.pair:
            yield from self.of(name, with_torch=True)

    def of(self, name: str, with_torch: bool = False) -> Iterator[Lock]:
        """Up to its newest release, or back to the newest that works. Up is first if it sets nothing back."""
        if name in self._ranges.exact():
            return
        if address := addresses(self._session.profile).get(name):
            yield from filter(None, [self._back_in_git(name, address, with_torch)])
            return
        current = Version(Version(self._lock.packages[name]).public)
        allowed = self._releases(name)
        is_held = any(repair.package == name for repair in self._lock.repairs)
        newer = None
        if allowed and allowed[-1].version > current and not is_held:
            newer = self._try(name, f">{current},<={allowed[-1].version.public}", with_torch)
        is_costly = newer is not None and self._sets_back(newer)
        if newer and not is_costly and self._is_gone(newer):
            yield newer
        older = [release for release in allowed if release.version < current]
        yield from filter(None, [self._newest_that_works(name, older, with_torch)])
        if newer and is_costly and self._is_gone(newer):
            yield newer

    def _sets_back(self, lock: Lock) -> bool:
        """Whether a package that the profile names is older there."""
        names = self._ranges.named & lock.packages.keys() & self._lock.packages.keys()
        return any(Version(lock.packages[name]) < Version(self._lock.packages[name]) for name in names)

    def _add(self, name: str) -> Lock | None:
        newest = self._try(name, "")
        if newest and self._is_gone(newest):
            return newest
        return self._newest_that_works(name, self._releases(name)[:-1], False)

    def _may_add(self, name: str) -> bool:
        """A name that was registered only after the import was written is not what its author meant."""
        found = self._releases(name)
        if not (found and self._failure.callers):
            return bool(found) and name in COMPANIONS
        first, written = found[0].uploaded, self._history.uploaded(self._failure.callers[0])
        is_later = first and (written is None or first > written)
        return not is_later or suspects.is_vouched_for(name, self._failure)

    def _add_system_package(self) -> Lock | None:
        session, lock = self._session, self._lock
        if session.profile.base or not self._failure.system_files:
            return None
        profile, fetcher = session.profile, self._lab.fetcher
        name = suspects.in_debian(self._failure, open_apt(profile, fetcher, session.progress))
        if name is None or any(deb.name == name for deb in lock.debs):
            return None
        repairs = self._repairs_with(name, SYSTEM, "")
        base, extras = lock_system(profile, lock, Upgrade(), fetcher, session.progress, repairs)
        added = replace(lock, base=base, extras=extras, repairs=repairs)
        return added if self._is_gone(added) else None

    def _back_in_git(self, name: str, address: Address, with_torch: bool) -> Lock | None:
        """A line that follows a branch is not pinned, so it can take an earlier commit."""
        origin = next((each for each in self._lock.origins if each.name == name), None)
        if origin is None or origin.kind != GIT:
            return None
        read = partial(git.weekly_commits, address, origin.pin, self._session.cache)
        commits = self._lab.fetcher.once((address, origin.pin), read)

        def at(position: int) -> Lock | None:
            return self._try(name, "", with_torch, commits[position][0])

        return self._last_that_works(name, [day for _, day in commits], at, with_torch)

    def _newest_that_works(self, name: str, older: Sequence[Release], with_torch: bool) -> Lock | None:
        def up_to(position: int) -> Lock | None:
            return self._try(name, f"<={older[position].version.public}", with_torch)

        return self._last_that_works(name, [release.uploaded for release in older], up_to, with_torch)

    def _last_that_works(
        self, name: str, older: Sequence[date | None], attempt: Callable[[int], Lock | None], with_torch: bool
    ) -> Lock | None:
        """`older` has a day for each position that `attempt` takes."""
        up_to = cache(attempt)

        def works(is_good: Callable[[Lock], bool], position: int) -> bool:
            lock = up_to(position)
            return lock is not None and is_good(lock)

        for position in self._history.guesses(name, older, self._failure):
            if up_to(position) is None:  # Then the oldest that the other packages allow is the best guess.
                position = search.first_good(position, len(older), lambda later: up_to(later) is not None)
            guess = up_to(position) if position < len(older) else None
            if guess is None or not self._is_gone(guess):
                continue
            if with_torch:  # Each further trial would download another torch.
                return guess
            # Where this move alone mends it, no release will do that merely fails in another way.
            is_good = self._passes if self._passes(guess) else self._is_gone
            return up_to(search.last_good(position, len(older), partial(works, is_good)))
        return None

    def _releases(self, name: str) -> list[Release]:
        span = self._ranges.spans.get(name, SpecifierSet())
        return [release for release in self._history.installable(name) if release.version in span]

    def _try(self, name: str, limit: str, with_torch: bool = False, commit: str = "") -> Lock | None:
        lock = self._lock
        repairs = self._repairs_with(name, HELD if name in lock.packages else ADDED, limit)
        torch = lock.packages.get("torch")
        limits = [f"torch=={torch}"] if torch and not with_torch else []
        bare = replace(lock, repairs=repairs)
        start, moving = (_at_commit(lock, name, commit), []) if commit else (lock, [name])
        try:
            moved = lock_wheels(self._session, self._lab.fetcher, bare, start, moving, limits, advice=False)
        except (UnsatisfiableError, BuildError, UsageError):  # The last for a commit with another package
            return None
        # What needs no other torch was tried before.
        if with_torch and moved.packages.get("torch") == torch:
            return None
        return moved

    def _repairs_with(self, name: str, kind: str, limit: str) -> tuple[Repair, ...]:
        """A package has one repair, which keeps what the package was before the first."""
        lock, failure = self._lock, self._failure
        is_system = kind == SYSTEM
        namesakes = [each for each in lock.repairs if each.package == name]
        earlier = next((each for each in namesakes if (each.kind == SYSTEM) == is_system), None)
        partner = next((other for other in failure.pair if other != name), "")
        before = "" if is_system else lock.packages.get(name, "")
        repair = Repair(name, kind, limit, before, "", partner, failure.cause)
        if earlier:
            repair = replace(repair, kind=earlier.kind, before=earlier.before)
        return (*(each for each in lock.repairs if each is not earlier), repair)

    def _passes(self, lock: Lock) -> bool:
        return self._lab.retry(self._failure, self._start, lock) is None

    def _is_gone(self, lock: Lock) -> bool:
        """The import may still fail, but only further on: between other packages, or for another lack."""
        was, now = self._failure, self._lab.retry(self._failure, self._start, lock)
        if now is None:
            return True
        if was.absent_module or now.absent_module or was.system_files[:1] != now.system_files[:1]:
            return (was.absent_module, was.system_files[:1]) != (now.absent_module, now.system_files[:1])
        return set(was.pair) != set(now.pair)
