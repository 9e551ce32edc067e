"""What is known about an environment, and what is concluded from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from envbuild.compat import Gpu, Target
from envbuild.doctor.names import USER, known_packages
from envbuild.reports.model import Finding, Severity

Confidence = Literal["certain", "likely", "possible", "unknown"]
UNKNOWN = "unknown"
SUSPICION = "suspected-package"
SECOND_SUSPECT = "second-suspect"
"""The kind of a rarer cause of a message, which is shown as a warning after the usual one."""
NOT_PACKAGES = ("driver", "gpu", "hardware", "system", USER)


@dataclass(frozen=True)
class Facts:
    """None stands for not known."""

    packages: dict[str, str]
    complete: bool = False
    """Whether a package that is not listed is surely absent."""
    gpu: Gpu | None = None
    gpu_count: int | None = None
    driver: str | None = None
    python: str | None = None
    glibc: str | None = None
    arch: str | None = None
    system: str = "Linux"
    guarded: bool = False
    """Whether envbuild's guards are installed."""

    @property
    def stack(self) -> list[str]:
        """The packages that doctor knows, of those that are listed."""
        return [name for name in known_packages() if name in self.packages]

    @property
    def torch_is_guessed(self) -> bool:
        """Without its label, a pasted version of torch is only taken to be PyPI's build."""
        return not self.complete and "torch" in self.packages and "+" not in self.packages["torch"]

    @property
    def target(self) -> Target:
        return Target(
            self.gpu,
            self.gpu_count or 1,
            driver=self.driver,
            python=self.python or Target.python,
            arch=self.arch or Target.arch,
            glibc=self.glibc or Target.glibc,
        )

    def named(self, package: str) -> str:
        """With its version, where that is known."""
        if package == USER:
            return "your code"
        return f"{package} {self.packages[package]}" if package in self.packages else package

    def to_json(self) -> dict[str, Any]:
        keys = ("gpu_count", "driver", "python", "glibc", "arch", "system")
        return {key: getattr(self, key) for key in keys} | {"gpu": str(self.gpu) if self.gpu else None}


@dataclass(frozen=True)
class Diagnosis(Finding):
    """A finding with its grounds. `command` is the line of `fix` that changes packages, if it has one."""

    kind: str = ""
    confidence: Confidence = "likely"
    evidence: tuple[str, ...] = ()
    command: str = ""
    tell_apart: str = ""
    """What would decide between this cause and others of the same message."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"evidence": list(self.evidence)}


@dataclass(frozen=True)
class Quote:
    """A line of the input. It is `fatal` if it belongs to an exception, not to a warning or to prose."""

    line: int
    text: str
    fatal: bool
    survived: bool
    """Whether it is a fault that programs are known to go on from, or only source code that names one."""

    def lead(
        self,
        kind: str,
        blames: Iterable[str | None],
        cause: str,
        advice: str = "",
        command: str = "",
        confidence: Confidence = "likely",
        check: str = "",
        severity: Severity = "error",
    ) -> "Lead":
        """A cause that would explain this line. None in `blames` is a package that the text does not name."""
        named = tuple(name for name in blames if name is not None)
        return Lead(kind, named, cause, advice, command, confidence, self, check, severity)


@dataclass(frozen=True)
class Lead:
    """A possible cause, before it is ranked. One without a `quote` explains nothing that was shown."""

    kind: str
    blames: tuple[str, ...]
    cause: str
    advice: str = ""
    command: str = ""
    confidence: Confidence = "likely"
    quote: Quote | None = None
    tell_apart: str = ""
    severity: Severity = "error"
    evidence: tuple[str, ...] = ()

    @property
    def fatal(self) -> bool:
        return bool(self.quote and self.quote.fatal)

    @property
    def survived(self) -> bool:
        return bool(self.quote and self.quote.survived)
