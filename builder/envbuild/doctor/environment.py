"""Examines an installed environment from its files, without importing any of its packages."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from envbuild.audit import audit
from envbuild.base.uv import run_uv
from envbuild.compat import load_rules
from envbuild.compat.builds import read_version_file
from envbuild.doctor import host
from envbuild.doctor.case import Case
from envbuild.doctor.consultation import Consultation
from envbuild.doctor.fixes import PipFixes
from envbuild.doctor.kinds.installs import unmet
from envbuild.doctor.model import UNKNOWN, Diagnosis, Facts, Lead
from envbuild.doctor.names import known_packages
from envbuild.doctor.paste import Paste
from envbuild.doctor.ranking import diagnose
from envbuild.doctor.reports import failures_of
from envbuild.host import nvidia
from envbuild.host.python import HostPython, active_python
from envbuild.net.packages.settings import index_settings
from envbuild.reports import Report
from envbuild.resolve.installed import holds, parsed

# Without a network, the fix that the rules alone give is printed instead.
_IMPATIENT = {"UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": "10", "UV_HTTP_CONNECT_TIMEOUT": "3"}


class Environment:
    def __init__(self, python: str | os.PathLike[str] | None) -> None:
        self.python = HostPython.of(python or active_python() or sys.executable)
        self._executable = str(self.python.executable)
        self._installed = self.python.installed()
        cards, self._nvidia_smi_error = nvidia.cards()
        gpus = list(host.gpus(cards))
        self._facts = Facts(
            {name: self._version(name) for name in sorted(self._installed)},
            complete=True,
            gpu=next(iter(gpus), None),
            gpu_count=len(gpus),
            driver=next((card.driver for card in cards if card.driver.replace(".", "").isdigit()), None),
            python=self.python.python,
            glibc=self.python.glibc,
            arch=self.python.arch,
            guarded=any((folder / "_envbuild_guards.pth").exists() for folder in self.python.search),
        )

    def examine(self, report: Report | None) -> Consultation:
        """`report` is what the smoke suite said here, if it was run."""
        paste = Paste(f"{self._nvidia_smi_error}\n\n{failures_of(report) if report else ''}")
        fixes = PipFixes("uv pip", ("--python", self._executable))
        if "pip" in self._installed:
            fixes = PipFixes(f"{shlex.quote(self._executable)} -m pip")
        case = Case(paste, self._facts, load_rules(), fixes, self._resolve)
        findings = diagnose(case, self._leads(case))
        blamed = any(each.severity == "error" and each.blames for each in findings)
        if report and report.verdict == "failed" and not blamed:
            told = [
                Diagnosis(each.severity, each.blames, each.cause, each.fix, "smoke")
                for each in report.findings
            ]
            findings = told + [each for each in findings if each.kind != UNKNOWN]
        return Consultation(self._facts, findings, report)

    def _version(self, name: str) -> str:
        package = self._installed[name]
        file = package.folder / name / "version.py"
        if name not in ("torch", "torchvision", "torchaudio") or "+" in package.version or not file.is_file():
            return package.version
        label = read_version_file(file.read_text(errors="replace")).label
        return f"{package.version}+{label}" if label else package.version

    def _resolve(self, requirements: Sequence[str]) -> dict[str, str] | None:
        """What installing these would change. Nothing is installed, and no package's code runs."""
        settings = index_settings()
        options = ("--dry-run", "--break-system-packages", "--no-build", "--python", self._executable)
        arguments = ["pip", "install", *options, *settings.uv_flags, *requirements]
        said = run_uv(arguments, env=settings.for_uv | _IMPATIENT)
        return None if said.returncode else dict(re.findall(r"(?m)^ \+ ([\w.-]+)==(\S+)", said.stderr))

    def _leads(self, case: Case) -> Iterator[Lead]:
        for name in self._facts.stack:
            yield from self._unmet(case, name)
        for name in self._facts.stack:
            yield from self._doubled(case, name)
        if "torch" in self._installed:
            yield from self._audited(case)
            yield from host.leads(self.python, self._facts)
        else:
            cause = f"{self._executable} has no torch."
            advice = (
                "Name the Python that you train with in `--python`, "
                "or run `envbuild install PROFILE --venv DIR`."
            )
            yield Lead("no-torch", ("torch",), cause, advice, confidence="certain", severity="note")

    def _audited(self, case: Case) -> Iterator[Lead]:
        """What the binaries say, beyond what the rules have said from the versions."""
        found = audit(
            Path("/"),
            self._facts.target,
            site_packages=str(self._installed["torch"].folder),
            python=self._executable,
            library_path=host.library_path(),
            preload=os.environ.get("LD_PRELOAD", "").replace(":", " ").split(),
        )
        computed = [match for match in case.matches if match.kind == "conflict" and not match.rule.when]
        told = {name for match in computed for name in match.blames}
        evidence = ("The installed binaries.",)
        for each in found.findings:
            if each.severity != "note" and told.isdisjoint(each.blames):
                yield Lead(
                    "audit", each.blames, each.cause, each.fix, severity=each.severity, evidence=evidence
                )

    def _unmet(self, case: Case, name: str) -> Iterator[Lead]:
        """A package's own declared requirements, as `pip check` would judge them."""
        python = self.python
        markers = {"python_version": python.python, "python_full_version": python.full_python, "extra": ""}
        for need in parsed(self._installed[name].distribution.requires or ()):
            have = self._installed.get(need.name)
            applies = not need.marker or need.marker.evaluate(markers)
            if applies and not (have and holds(need, have.version)):
                # Platforms replace NVIDIA's wheels, and most pins are stricter than need be.
                vital = need.name in known_packages() and need.name not in ("setuptools", "triton")
                yield unmet(case, name, need.name, need.specifier, None, "likely" if vital else "possible")

    def _doubled(self, case: Case, name: str) -> Iterator[Lead]:
        records = sorted(self._installed[name].folder.glob(f"{name.replace('-', '_')}-[0-9]*.dist-info"))
        if len(records) > 1:
            cause = f"Two versions of {name} were installed into one folder."
            remove = case.fixes.uninstall(name)
            command = case.fixes.chain(remove, remove, case.install(name))
            evidence = tuple(record.name for record in records)
            yield Lead("damaged-install", (name,), cause, "", command, evidence=evidence, severity="warning")
