"""The command `doctor`."""

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from envbuild.base.errors import UsageError
from envbuild.cli.arguments import Commands, options
from envbuild.cli.outcome import Outcome

if TYPE_CHECKING:
    from envbuild.doctor.consultation import Consultation


def register(commands: Commands) -> None:
    doctor = commands.add("doctor", "name the cause of a broken environment, and the fix", _doctor)
    about = "pasted text or a log; - is standard input (default: this environment)"
    doctor.add_argument("file", nargs="?", metavar="FILE", help=about)
    doctor.add_argument("--python", metavar="EXE", help="examine the environment of this Python")
    doctor.add_argument("--smoke", action="store_true", help="also run the smoke suite there")


def _doctor(arguments: Namespace) -> Outcome:
    from envbuild.api.doctor import diagnose_environment, diagnose_text

    if arguments.file is None:
        result = diagnose_environment(**options(arguments, "python", "smoke"))
    elif arguments.python or arguments.smoke:
        cause = "--python and --smoke examine an environment, not a text."
        raise UsageError(cause, "Leave out FILE, or them.")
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
    facts = result.facts
    machine = []
    if facts.gpu:
        machine.append(str(facts.gpu) if facts.gpu_count == 1 else f"{facts.gpu_count} x {facts.gpu}")
    elif facts.gpu_count == 0:
        machine.append("no GPU")
    versions = {"driver": facts.driver, "Python": facts.python, "glibc": facts.glibc}
    machine += [f"{name} {version}" for name, version in versions.items() if version]
    blocks = [_rows(Stack=", ".join(map(facts.named, facts.stack)), Machine=", ".join(machine))]
    if result.report:
        blocks.append(_rows(Suite=f"{result.report.verdict}. {result.report.summary}"))
    for finding in result.findings:
        blames = ", ".join(finding.blames)
        evidence = "\n".join(finding.evidence)
        details = _rows("  ", Blames=blames, Evidence=evidence, Fix=finding.fix, Check=finding.tell_apart)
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
