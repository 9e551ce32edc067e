"""The command `doctor`."""

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from envbuild.base.errors import UsageError
from envbuild.cli.arguments import Commands, options
from envbuild.cli.outcome import Outcome

if TYPE_CHECKING:
    from envbuild.api.doctor import Consultation


def register(commands: Commands) -> None:
    doctor = commands.add("doctor", "name the cause of a broken environment, and the fix", _doctor)
    doctor.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="pasted text or a log; - is standard input (default: this environment)",
    )
    doctor.add_argument("--python", metavar="EXE", help="examine the environment of this Python")
    doctor.add_argument("--smoke", action="store_true", help="also run the smoke suite there")


def _doctor(arguments: Namespace) -> Outcome:
    from envbuild.api.doctor import diagnose_environment, diagnose_text

    if arguments.file is None:
        result = diagnose_environment(**options(arguments, "python", "smoke"))
    elif arguments.python or arguments.smoke:
        raise UsageError(
            "--python and --smoke examine an environment, not a text.", "Leave out FILE, or them."
        )
    elif arguments.file == "-":
        result = diagnose_text(sys.stdin.buffer)
    else:
        try:
            file = open(arguments.file, "rb")  # noqa: SIM115
        except OSError as error:
            fix = "Give the path of a text file, or - for standard input."
            raise UsageError(f"The file cannot be read: {error.strerror}.", fix) from None
        with file:
            result = diagnose_text(file)
    if not arguments.json:
        _show(result)
    return int(result.failed), result.to_json()


def _show(result: "Consultation") -> None:
    from envbuild.doctor.names import known_packages

    facts = result.facts
    stack = [facts.named(name) for name in known_packages() if name in facts.packages]
    cards = facts.gpu and (f"{facts.gpu_count} x {facts.gpu}" if facts.gpu_count != 1 else str(facts.gpu))
    versions = {"driver": facts.driver, "Python": facts.python, "glibc": facts.glibc}
    machine = [cards or "no GPU" * (facts.gpu_count == 0), *(f"{k} {v}" for k, v in versions.items() if v)]
    blocks = [_rows(Stack=", ".join(stack), Machine=", ".join(filter(None, machine)))]
    if result.report:
        blocks.append(_rows(Suite=f"{result.report.verdict}. {result.report.summary}"))
    for finding in result.findings:
        details = _rows(
            "  ",
            Blames=", ".join(finding.blames),
            Evidence="\n".join(finding.evidence),
            Fix=finding.fix,
            Check=finding.tell_apart,
        )
        blocks.append(f"{finding.severity} ({finding.confidence}): {finding.cause}\n{details}")
    if not result.failed and (facts.complete or facts.packages):
        more = "" if result.report else " `envbuild doctor --smoke` tests it by training."
        blocks.append(f"No known fault stops this environment.{more}")
    text = "\n\n".join(filter(None, blocks))
    print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


def _rows(indent: str = "", **rows: str) -> str:
    lines = (
        f"{indent}{label if number == 0 else '':<10}{line}"
        for label, text in rows.items()
        for number, line in enumerate(text.splitlines())
    )
    return "\n".join(lines)
