"""Examines an installed environment from its files, without importing any of its packages."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from envbuild.audit import audit
from envbuild.base.uv import run_uv
from envbuild.compat.builds import index_name
from envbuild.doctor.case import Case
from envbuild.doctor.host import Host
from envbuild.doctor.installer import Installer
from envbuild.doctor.kinds.installs import unmet
from envbuild.doctor.model import Facts, Lead
from envbuild.doctor.names import known_packages
from envbuild.host.python import HostPython, Installed
from envbuild.net.packages.settings import index_settings
from envbuild.resolve.installed import holds, parsed

# Without a network, the fix that the rules alone give is printed instead.
_IMPATIENT = {"UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": "10", "UV_HTTP_CONNECT_TIMEOUT": "3"}


@dataclass
class Environment:
    platform: HostPython
    host: Host

    @cached_property
    def installed(self) -> Mapping[str, Installed]:
        return self.platform.installed()

    @cached_property
    def facts(self) -> Facts:
        packages = {name: self.installed[name].version for name in sorted(self.installed)}
        for name in ("torch", "torchvision", "torchaudio"):
            if "+" not in packages.get(name, "+"):
                packages[name] += _label(self.installed[name].folder / name / "version.py")
        return Facts(
            packages,
            complete=True,
            gpu=next(iter(self.host.gpus), None),
            gpu_count=len(self.host.gpus),
            driver=self.host.driver,
            python=self.platform.python,
            glibc=self.platform.glibc,
            arch=self.platform.arch,
            guarded=any((folder / "_envbuild_guards.pth").exists() for folder in self.platform.search),
        )

    @property
    def installer(self) -> Installer:
        python = str(self.platform.executable)
        if "pip" in self.installed:
            return Installer(f"{shlex.quote(python)} -m pip")
        return Installer("uv pip", ("--python", python))

    def resolve(self, requirements: Sequence[str]) -> dict[str, str] | None:
        """What installing these would change. Nothing is installed, and no package's code runs."""
        settings = index_settings()
        options = ("--dry-run", "--break-system-packages", "--no-build", "--python", self.platform.executable)
        said = run_uv(
            ["pip", "install", *options, *settings.uv_flags, *requirements], env=settings.for_uv | _IMPATIENT
        )
        return None if said.returncode else dict(re.findall(r"(?m)^ \+ ([\w.-]+)==(\S+)", said.stderr))

    def leads(self, case: Case) -> Iterator[Lead]:
        yield from self._unmet(case)
        yield from self._doubled(case)
        if "torch" in self.installed:
            yield from self._audited(case)
        else:
            cause = f"{self.platform.executable} has no torch."
            advice = (
                "Name the Python that you train with in `--python`, or run `envbuild install PROFILE "
                "--venv DIR`."
            )
            yield Lead("no-torch", ("torch",), cause, advice, confidence="certain", severity="note")

    def _audited(self, case: Case) -> Iterator[Lead]:
        """What the binaries say, beyond what the rules have said from the versions."""
        found = audit(
            Path("/"),
            self.facts.target,
            site_packages=str(self.installed["torch"].folder),
            python=str(self.platform.executable),
            library_path=list(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))),
            preload=os.environ.get("LD_PRELOAD", "").replace(":", " ").split(),
        )
        told = [
            set(match.blames) for match in case.matches if match.kind == "conflict" and not match.rule.when
        ]
        for each in found.findings:
            if each.severity != "note" and not any(blames & set(each.blames) for blames in told):
                evidence = ("The installed binaries.",)
                yield Lead(
                    "audit", each.blames, each.cause, each.fix, severity=each.severity, evidence=evidence
                )

    def _unmet(self, case: Case) -> Iterator[Lead]:
        """The stack's own declared requirements, as `pip check` would judge them."""
        platform = self.platform
        markers = {
            "python_version": platform.python,
            "python_full_version": platform.full_python,
            "extra": "",
        }
        for asker in (name for name in known_packages() if name in self.installed):
            for need in parsed(self.installed[asker].distribution.requires or ()):
                have = self.installed.get(need.name)
                applies = not need.marker or need.marker.evaluate(markers)
                if applies and not (have and holds(need, have.version)):
                    # Platforms replace NVIDIA's wheels, and most pins are stricter than need be.
                    vital = need.name in known_packages() and need.name not in ("setuptools", "triton")
                    yield unmet(
                        case, asker, need.name, need.specifier, None, "likely" if vital else "possible"
                    )

    def _doubled(self, case: Case) -> Iterator[Lead]:
        for name in (name for name in known_packages() if name in self.installed):
            records = sorted(self.installed[name].folder.glob(f"{name.replace('-', '_')}-[0-9]*.dist-info"))
            if len(records) > 1:
                cause = f"Two versions of {name} were installed into one folder."
                remove = case.installer.uninstall(name)
                command = case.installer.chain(remove, remove, case.install(name))
                evidence = tuple(record.name for record in records)
                yield Lead(
                    "damaged-install", (name,), cause, "", command, evidence=evidence, severity="warning"
                )


def _label(version_file: Path) -> str:
    """The build's label, which PyPI's and conda's metadata leave out."""
    text = version_file.read_text(errors="replace") if version_file.is_file() else ""
    if label := re.search(r"(?m)^__version__ = .[\w.]+(\+(?:cpu|cu\d+|rocm[\d.]+|xpu))", text):
        return label[1]
    cuda = re.search(r"(?m)^cuda\b.*= (?:None|.(\d+\.\d+))", text)
    return f"+{index_name(cuda[1])}" if cuda else ""
