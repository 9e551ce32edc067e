"""Runs the audit's checks and gathers their results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envbuild.audit.clashes import clash_findings
from envbuild.audit.cuda import bitsandbytes_library, code_findings, driver_findings, torch_cuda
from envbuild.audit.imports import Imports
from envbuild.audit.loader import Loader
from envbuild.audit.rootfs import RootFs
from envbuild.compat import Target, driver_floor
from envbuild.compat.tables import table
from envbuild.reports.model import Check, Finding, by_severity


@dataclass(frozen=True)
class Audit:
    """Checks that do not apply, such as those of GPU code for a CPU target, are left out."""

    checks: tuple[Check, ...]
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        return {
            "checks": [check.to_json() for check in self.checks],
            "findings": [finding.to_json() for finding in self.findings],
        }


def audit(
    root: Path,
    target: Target,
    *,
    site_packages: str | None = None,
    python: str | None = None,
    library_path: Sequence[str] = (),
    preload: Sequence[str] = (),
    waived: Mapping[str, str] | None = None,
) -> Audit:
    """Audit the root file system at `root`, given the image's LD_LIBRARY_PATH and LD_PRELOAD.

    `python` is the interpreter, by default that of the venv which holds `site_packages`.
    A failing check whose id is in `waived` counts as not run, and its errors become warnings.
    """
    fs = RootFs(root, site_packages or f"opt/venv/lib/python{target.python}/site-packages")
    gpu = target.gpu
    cuda = torch_cuda(fs)
    found: dict[str, list[Finding]] = defaultdict(list)
    passed: dict[str, str] = {}

    # bitsandbytes loads one library: the CPU's where it does not use a GPU.
    also = [] if gpu and cuda else fs.in_site(["bitsandbytes/libbitsandbytes_cpu.so"])
    if gpu and cuda:
        found["audit.driver"] += driver_findings(target, gpu, cuda)
        passed["audit.driver"] = f"CUDA {cuda} runs on driver {driver_floor(cuda, gpu)} or later"
        if "bitsandbytes" in fs.distributions:
            library = bitsandbytes_library(fs, gpu, cuda)
            if isinstance(library, Finding):
                found["audit.bitsandbytes"].append(library)
            else:
                also.append(library)
                passed["audit.bitsandbytes"] = f"loads {fs.shown(library)}"

    loader = Loader(fs, target, library_path)
    imports = Imports(fs, loader, python or f"{fs.site}/../../../bin/python", preload, also)
    for check, finding in imports.findings():
        found[check].append(finding)
    count = len(set(imports.core.needs).union(*imports.by_wheel.values()))
    passed["audit.libraries"] = f"{count} binaries find the libraries that they need"
    passed["audit.symbols"] = f"their symbols and symbol versions resolve, with glibc {loader.glibc}"
    passed["audit.executable-stack"] = f"none asks for a stack that glibc {loader.glibc} refuses"

    if gpu:
        judged, found["audit.gpu-code"] = code_findings(fs, imports, target, gpu, cuda)
        if judged:
            passed["audit.gpu-code"] = f"{judged} libraries have code for the {gpu}"
    found["audit.files"] += clash_findings(fs)
    passed["audit.files"] = f"no two of {len(fs.distributions)} wheels clash over a file that matters"
    return _gather(found, passed, waived or {})


def _gather(found: dict[str, list[Finding]], passed: dict[str, str], waived: Mapping[str, str]) -> Audit:
    checks = []
    findings = []
    for name in table("audit")["checks"]:
        errors = [finding for finding in found[name] if finding.severity == "error"]
        if errors and name in waived:
            found[name] = [replace(finding, severity="warning") for finding in found[name]]
            checks.append(Check(name, "not-run", "image", f"Waived: {waived[name]}"))
        elif errors:
            checks.append(Check(name, "failed", "image", errors[0].cause))
        elif name in passed:
            checks.append(Check(name, "passed", "image", passed[name]))
        findings += found[name]
    return Audit(tuple(checks), tuple(sorted(findings, key=by_severity)))
