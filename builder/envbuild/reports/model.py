"""A report of the smoke suite, validated: it comes from another process, and maybe another release."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, get_args

from envbuild.base.errors import EnvbuildError
from envbuild.base.packages import STACK

FORMAT = 1
Status = Literal["passed", "failed", "not-run"]
Verdict = Literal["verified", "built", "failed"]
Severity = Literal["error", "warning", "note"]  # The worst first

_REQUIRED = object()
# Control characters drive terminals, and XML cannot hold them, or these others, at all.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Check:
    id: str
    status: Status
    device: str
    reason: str = ""
    error: float | None = None
    tolerance: float | None = None
    seconds: float | None = None
    details: Mapping[str, Any] = field(default_factory=dict)  # Whatever else the check recorded

    @property
    def measurement(self) -> str:
        if self.error is None or self.tolerance is None:
            return ""
        return f"{self.error:.1e} of {self.tolerance:.1e}"

    def to_json(self) -> dict[str, Any]:
        known = {key: value for key, value in vars(self).items() if key != "details" and value is not None}
        return known | dict(self.details)


@dataclass(frozen=True)
class Finding:
    severity: Severity
    blames: tuple[str, ...]
    cause: str
    fix: str

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"blames": list(self.blames)}


def by_severity(finding: Finding) -> int:
    """A sort key that puts the worst first."""
    return get_args(Severity).index(finding.severity)


@dataclass(frozen=True)
class Guard:
    id: str
    state: str
    fixes: str


@dataclass(frozen=True)
class Limit:
    """What the stack refuses by design, and the way round it."""

    id: str
    cause: str
    fix: str


@dataclass(frozen=True)
class Report:
    profile: str | None
    verdict: Verdict
    summary: str
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...] = ()
    packages: Mapping[str, str] = field(default_factory=dict)
    hardware: Mapping[str, Any] = field(default_factory=dict)
    guards: tuple[Guard, ...] = ()
    limits: tuple[Limit, ...] = ()
    python: str | None = None

    @classmethod
    def parse(cls, text: str | bytes) -> "Report":
        try:
            data = json.loads(text)
            if "format" not in data and isinstance(data.get("error"), str):
                raise EnvbuildError(f"The smoke suite could not run: {data['error']}")
            if _get(data, "format", int) != FORMAT:
                cause = f"The smoke report has format {data['format']}, and this envbuild reads {FORMAT}."
                raise EnvbuildError(cause, "Use the release of envbuild that built the image.")
            return cls._from_json(data)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise EnvbuildError(f"The smoke suite's output is not a report: {error}") from error

    @classmethod
    def _from_json(cls, data: Any) -> "Report":
        packages = _get(data, "packages", dict, {})
        report = cls(
            profile=_get(data, "profile", str, None),
            verdict=_choice(data, "verdict", Verdict),
            summary=_get(data, "summary", str),
            checks=tuple(map(_check, _get(data, "checks", list))),
            findings=tuple(map(_finding, _get(data, "findings", list, []))),
            packages={name: _get(packages, name, str) for name in packages},
            hardware=_get(data, "hardware", dict, {}),
            guards=tuple(
                Guard(*_texts(item, "id", "state", "fixes")) for item in _get(data, "guards", list, [])
            ),
            limits=tuple(
                Limit(*_texts(item, "id", "cause", "fix")) for item in _get(data, "limits", list, [])
            ),
            python=_get(data, "python", str, None),
        )
        statuses = {check.status for check in report.checks}
        borne_out = {"verified": statuses == {"passed"}, "built": "failed" not in statuses, "failed": True}
        if not borne_out[report.verdict]:
            raise ValueError(f"its checks do not bear out the verdict {report.verdict!r}")
        return report

    @property
    def name(self) -> str:
        return self.profile or "this environment"

    @property
    def versions(self) -> dict[str, str]:
        """Python and the packages that the checks exercise."""
        stack = {name: self.packages[name] for name in STACK if name in self.packages}
        return ({"python": self.python} if self.python else {}) | stack

    @property
    def failures(self) -> list[str]:
        failed = [check for check in self.checks if check.status == "failed"]
        return [f"{check.id} on {check.device}: {check.reason}" for check in failed]

    @property
    def causes(self) -> list[Check]:
        """The first failed check of each cause. The suite marks the others as following from it."""
        first: dict[str, Check] = {}
        for check in self.checks:
            if check.status == "failed" and "follows" not in check.details:
                first.setdefault(check.reason, check)
        return list(first.values())

    def describe(self, cause: Check) -> str:
        """One line for one of `causes` and for the checks that failed with it."""
        name = f"{cause.id}@{cause.device}"
        failed = [check for check in self.checks if check.status == "failed" and check is not cause]
        others = sum(check.reason == cause.reason or check.details.get("follows") == name for check in failed)
        more = f" (and {others} more)" if others else ""
        return f"{cause.id} on {cause.device}{more}: {cause.reason}"

    @property
    def reasons_not_run(self) -> list[str]:
        return list(dict.fromkeys(check.reason for check in self.checks if check.status == "not-run"))

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "profile": self.profile,
            "verdict": self.verdict,
            "summary": self.summary,
            "python": self.python,
            "packages": dict(self.packages),
            "hardware": dict(self.hardware),
            "guards": [asdict(guard) for guard in self.guards],
            "limits": [asdict(limit) for limit in self.limits],
            "checks": [check.to_json() for check in self.checks],
            "findings": [finding.to_json() for finding in self.findings],
        }


def printable(text: str) -> str:
    """Reasons and logs quote other programs' output."""
    return _UNPRINTABLE.sub("\ufffd", text)


def _get(table: Any, key: str, kind: Any, default: Any = _REQUIRED) -> Any:
    value = table.get(key)
    if value is None and default is not _REQUIRED:
        return default
    if not isinstance(value, kind):
        raise ValueError(f"{key!r} is missing or of the wrong type")
    return value


def _choice(table: Any, key: str, choices: Any) -> Any:
    if table.get(key) not in get_args(choices):
        raise ValueError(f"{key!r} is {table.get(key)!r}, not one of {', '.join(get_args(choices))}")
    return table[key]


def _texts(table: Any, *keys: str) -> list[str]:
    return [_get(table, key, str) for key in keys]


def _check(item: Any) -> Check:
    known = {
        "id": _get(item, "id", str),
        "status": _choice(item, "status", Status),
        "device": _get(item, "device", str),
        "reason": _get(item, "reason", str, ""),
        **{key: _get(item, key, int | float, None) for key in ("error", "tolerance", "seconds")},
    }
    return Check(**known, details={key: value for key, value in item.items() if key not in known})


def _finding(item: Any) -> Finding:
    blames = tuple(map(str, _get(item, "blames", list)))
    return Finding(_choice(item, "severity", Severity), blames, *_texts(item, "cause", "fix"))
