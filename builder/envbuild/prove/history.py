"""When the releases of a lock's packages came out, and so which earlier ones are worth a trial."""

from collections.abc import Sequence
from datetime import date, timedelta

from packaging.version import Version

from envbuild.compat.wheel_tags import Interpreter
from envbuild.model.lock import Lock
from envbuild.model.profile import Profile
from envbuild.net.packages.fetcher import Fetcher
from envbuild.net.packages.releases import Release, releases
from envbuild.prove import own_code, search
from envbuild.prove.proof import Failure

_DAYS_BACK = (0, 120, 365)
"""From the day on which the other package came out. A release before those counts as years back."""
_DAYS_BACK_ALONE = (*_DAYS_BACK, 730)
"""From the day before the package's own release, where no other package tells the time."""
_ANY_AGE = (0, 120, *range(365, 6 * 365, 365), 100 * 365)


class History:
    def __init__(self, fetcher: Fetcher, profile: Profile, lock: Lock, any_age: bool) -> None:
        system = lock.system(profile)
        self._python = Interpreter(system.python_version, profile.hardware.arch.name, system.glibc)
        self._fetcher = fetcher
        self._lock = lock
        self._code = profile.own_code
        self._any_age = any_age

    def uploaded(self, name: str) -> date | None:
        """The day of the locked release or, if the index does not tell that, of the last before it."""
        locked = Version(Version(self._lock.packages[name]).public)
        until = [each for each in releases(self._fetcher, name, yanked=True) if each.version <= locked]
        return next((release.uploaded for release in reversed(until) if release.uploaded), None)

    def installable(self, name: str) -> list[Release]:
        """Oldest first, and no pre-release. A package that comes as a wheel is not compiled for a trial."""
        found = [
            each for each in releases(self._fetcher, name, self._python) if not each.version.is_prerelease
        ]
        if name in self._lock.built:
            return found
        return [release for release in found if release.wheels_for(self._python)] or found

    def guesses(self, name: str, older: Sequence[date | None], failure: Failure) -> list[int]:
        """Positions in `older`, which has the days of the earlier releases.

        First comes the newest when the other package came out, then earlier ones, and then the same for the
        time at which the user's code was written.
        """
        days = {position: day for position, day in enumerate(older) if day}
        if not days:
            return search.widening(len(older))
        own = (self.uploaded(name) if name in self._lock.packages else None) or date.today()
        others = (self._time_told_by(other, failure) for other in failure.pair if other != name)
        anchors = [day for day in others if day and day < own]
        then = min(anchors, default=own - timedelta(1))
        steps = _ANY_AGE if self._any_age else _DAYS_BACK if anchors else _DAYS_BACK_ALONE
        times = [then - timedelta(back) for back in steps]
        written = (
            None if failure.subject in self._lock.packages else own_code.written(self._code, failure.target)
        )
        if written and written < min(times):
            times += [written - timedelta(back) for back in _DAYS_BACK]
        out = ([position for position, day in days.items() if day <= time] for time in times)
        return list(dict.fromkeys(max(positions, default=0) for positions in out))

    def _time_told_by(self, name: str, failure: Failure) -> date | None:
        """A package that lacks something even in its newest release is no reason to go back to its day."""
        locked = Version(self._lock.packages[name])
        is_newest = all(release.version <= locked for release in self.installable(name))
        return None if name == failure.lacks and is_newest else self.uploaded(name)
