"""The packages that a venv has. An install must neither replace nor break those of the user."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.environments.portable import state
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.environments.portable.unpacked import normalised, release_of
from envbuild.environments.portable.wheelhouse import Wheelhouse
from envbuild.model.wheel import Wheel

_SEEDS = ("pip", "setuptools")
"""Python puts these into every new venv."""
_REQUIREMENT = re.compile(r"([\w.-]+)\s*(?:\[.*?\])?([^@]*)")


class Neighbours:
    def __init__(self, venv: Path, spec: InstallSpec, ours: Collection[str]) -> None:
        """`ours` are the packages that envbuild put there."""
        self._venv, self._spec, self._ours = venv, spec, ours
        infos = sorted(state.site_of(venv, spec.python).glob("*.dist-info"))
        self._infos = {release_of(info)[0]: info for info in infos}
        present = [wheel for wheel in spec.wheels if wheel.name in self._infos]
        self._moving = {wheel.name: wheel for wheel in present if not self.has(wheel)}
        self._users = [name for name in self._infos if name not in {*spec.packages, *ours}]

    def has(self, wheel: Wheel) -> bool:
        """Not a build of the user's own, such as an editable one."""
        info = self._infos.get(wheel.name)
        return bool(info and release_of(info)[1] == wheel.version and not (info / "direct_url.json").exists())

    @property
    def moves(self) -> list[str]:
        return list(map(self._move, self._moving))

    def require_unharmed(self, wheelhouse: Wheelhouse) -> None:
        venv = self._venv
        theirs = [self._move(name) for name in self._moving if name not in _SEEDS]
        if theirs and not (venv / state.LOCKED).exists():
            cause = f"envbuild did not make {venv}, and would replace packages in it: {', '.join(theirs)}."
            raise UsageError(f"{cause} Nothing was changed.", "Use a new folder, or uninstall those first.")
        for name in self._users if self._moving else ():
            limits = [line for needed, line in self._needs(name) if needed in self._moving]
            try:
                wheelhouse.try_out(list(self._moving.values()), venv, limits)
            except EnvbuildError:
                cause = f"{name} in {venv} needs {' and '.join(limits)}, which the lock would break."
                fix = f"Add {name} to the profile, so that it is locked with the rest. Or use a new folder."
                raise UsageError(f"{cause} Nothing was changed.", fix) from None

    def unneeded(self) -> set[str]:
        """Those of envbuild's that have left the lock, and that none of the user's depends on."""
        left = set(self._ours) - self._spec.packages.keys()
        waiting = list(self._users) if left else []
        while waiting:
            needed = {name for name, _ in self._needs(waiting.pop())} & left & self._infos.keys()
            left -= needed
            waiting += needed
        return left

    def _move(self, name: str) -> str:
        return f"{name} {release_of(self._infos[name])[1]} -> {self._moving[name].version}"

    def _needs(self, name: str) -> Iterator[tuple[str, str]]:
        """Each package that it requires with no extra, and that requirement as a constraint."""
        from importlib.metadata import PathDistribution

        for line in PathDistribution(self._infos[name]).requires or ():
            match = _REQUIREMENT.fullmatch(line)
            if match and not re.search(r"\bextra\b", match[2]):
                yield normalised(match[1]), match[1] + match[2]
