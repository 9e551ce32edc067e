"""Running the import proof on a lock, and quickly on one that differs a little."""

import base64
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from envbuild.base.packages import is_torch_or_cuda
from envbuild.base.progress import SILENT
from envbuild.image.built import Built
from envbuild.image.plan import Plan, make_plan
from envbuild.model import lock_file
from envbuild.model.lock import Lock
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from envbuild.prove.proof import Failure, Proof
from envbuild.runtime.checks import suite_command
from envbuild.runtime.job import Job, Mount
from envbuild.runtime.protocol import Runner
from envbuild.runtime.review import audit_image

_WHEELS = "/mnt/wheels"
_UNLOADABLE = re.compile(r" needs (?P<library>\S+), which is not installed| uses the symbol ")
_OF_TORCH = re.compile(r"lib(torch|c10|cu(dart|blas|dnn|fft|rand|solver|sparse)|nv|nccl)")


@dataclass(frozen=True)
class Tried:
    """A lock, its image, and what the whole proof found there."""

    built: Built
    proof: Proof

    @property
    def lock(self) -> Lock:
        return self.built.plan.lock


class Lab:
    def __init__(
        self, session: Session, runner: Runner, build: Callable[[Plan], Built], own_code: Sequence[str]
    ) -> None:
        self.session = session
        self.own_code = own_code
        self.fetcher = session.resources.enter_context(Fetcher(session.cache))
        self._runner = runner
        self._build = build
        self._unpacked = session.cache.scratch()
        self._answers: dict[object, Failure | None] = {}

    def prove(self, lock: Lock, text: str = "") -> Tried:
        built = self._image(lock, text)
        binaries = self._audit(built)
        proof = self._run(built, {"own_code": self.own_code, "doubted": sorted(binaries)})
        # An import may pass although the package has lost its kernels.
        silent = [failure for name, failure in binaries.items() if name not in proof.failing]
        return Tried(built, replace(proof, failures=[*proof.failures, *silent]))

    def _audit(self, built: Built) -> dict[str, Failure]:
        """By package, the binaries that cannot be loaded, and for which the audit would fail the image."""
        failures = {}
        for finding in audit_image(self.session, built).findings:
            match = _UNLOADABLE.search(finding.cause) if finding.severity == "error" else None
            if match and (package := finding.blames[0]) in built.plan.lock.packages.keys() - {"torch"}:
                library = None if _OF_TORCH.match(match["library"] or "libtorch") else match["library"]
                failures[package] = Failure.of_binary(package, finding.cause, library)
        return failures

    @property
    def trials(self) -> int:
        return len(self._answers)

    def retry(self, failure: Failure, start: Tried, lock: Lock) -> Failure | None:
        """How the subject of a failure in `start` fares with another lock.

        The wheels that differ are laid over the image of `start`, which takes a fraction of a build.
        """
        key = (failure.subject, failure.is_of_binary, lock.wheels, lock.debs)
        if key not in self._answers and failure.is_of_binary:
            self._answers[key] = self._audit(self._image(lock)).get(failure.subject)
        elif key not in self._answers:
            request: dict[str, object] = {"packages": [], "modules": [failure.target]}
            if failure.subject in lock.packages:
                request = {"packages": [failure.subject]}
            changed = sorted(set(lock.wheels) - set(start.lock.wheels))
            repair = lock.repairs[-1].package
            self.session.progress.status(f"Trying {repair} {lock.packages.get(repair, '')}".strip())
            # Binaries find CUDA's libraries by their place in the venv.
            if lock.debs != start.lock.debs or any(is_torch_or_cuda(wheel.name) for wheel in changed):
                proof = self._run(self._image(lock), request)
            else:
                request["folders"] = self._unpack(changed)
                proof = self._run(start.built, request, [Mount(self._unpacked, _WHEELS)])
            self._answers[key] = next(iter(proof.failures), None)
        return self._answers[key]

    def _image(self, lock: Lock, text: str = "") -> Built:
        return self._build(make_plan(self.session.profile, lock, text or lock_file.dumps(lock)))

    def _unpack(self, wheels: Sequence[Wheel]) -> list[str]:
        """The folders that hold their modules, as the image sees them."""
        folders = []
        for wheel, path in zip(wheels, self.fetcher.fetch_all(wheels, SILENT), strict=True):
            folder = self._unpacked / wheel.sha256
            if not folder.exists():
                with zipfile.ZipFile(path) as archive:
                    archive.extractall(folder)
            folders += [folder, *folder.glob("*.data/p*lib")]
        return [f"{_WHEELS}/{folder.relative_to(self._unpacked)}" for folder in folders]

    def _run(self, built: Built, request: Mapping[str, object], mounts: Sequence[Mount] = ()) -> Proof:
        packed = base64.b64encode(zlib.compress(json.dumps(request).encode())).decode()
        output, log = bytearray(), bytearray()
        command = [*suite_command(built.plan), f"--prove={packed}"]
        job = Job(command, mounts=mounts, stdout=output.extend, stderr=log.extend)
        self._runner.run(built, job, self.session.progress)
        return Proof.parse(bytes(output), log.decode(errors="replace"))
