"""The step between locking and writing the lock: prove it, and repair it if it fails."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from envbuild.image.built import Built
from envbuild.image.plan import Plan
from envbuild.model import lock_file
from envbuild.model.lock import Lock
from envbuild.model.lock_file import Stored
from envbuild.model.repair import SYSTEM, Repair
from envbuild.model.session import Session
from envbuild.prove import own_code, record
from envbuild.reports import Finding
from envbuild.runtime.protocol import Runner


@dataclass
class Prover:
    session: Session
    runner: Callable[[], Runner]
    build: Callable[[Plan], Built]
    skips_built_in: bool = False
    findings: tuple[Finding, ...] = ()
    """What the last call could not mend."""

    def __call__(self, found: Stored) -> Stored:
        session = self.session
        if self.skips_built_in and record.is_built_in(session.profile, found.lock):
            return found
        targets = own_code.targets(session.profile.own_code)
        passed = record.find(session, found.lock)
        if passed and passed.own_code == targets:
            remarks = passed.remarks
        else:
            found, remarks = self._prove(found, targets)
            if not any(finding.severity == "error" for finding in remarks):
                record.keep(session, found.lock, targets, remarks)
        self.findings = tuple(remarks)
        return found

    def _prove(self, found: Stored, targets: list[str]) -> tuple[Stored, list[Finding]]:
        from envbuild.prove.advice import findings  # Not at the top, since a proven lock needs no resolver.
        from envbuild.prove.lab import Lab
        from envbuild.prove.repair import repair
        from envbuild.resolve.wheels import lock_wheels

        session = self.session
        lab = Lab(session, self.runner(), self.build, targets)
        session.progress.note(f"Importing the packages of {session.profile.name}")
        start = lab.prove(*found)
        end = repair(lab, start)
        remarks = list(findings(lab, end))
        session.progress.status("")
        if end is start:
            return found, remarks
        bare = replace(end.lock, repairs=_completed(end.lock))
        lock = lock_wheels(session, lab.fetcher, bare, end.lock)  # The same wheels, with their notes
        return Stored(lock, lock_file.dumps(lock)), remarks


def _completed(lock: Lock) -> tuple[Repair, ...]:
    """The repairs, with the versions that all the moves ended at."""
    debs = {deb.name: deb.version for deb in lock.debs}
    repairs = []
    for each in lock.repairs:
        after = (debs if each.kind == SYSTEM else lock.packages).get(each.package)
        partner = each.needed_by.partition("==")[0]
        needed_by = f"{partner}=={lock.packages[partner]}" if partner in lock.packages else ""
        if after:
            repairs.append(replace(each, after=after, needed_by=needed_by))
    return tuple(repairs)
