"""An exception that no other kind explains. Where and how it was raised still says whom to ask."""

import re
from dataclasses import dataclass

from envbuild.doctor.case import Case
from envbuild.doctor.model import SUSPICION, UNKNOWN, Lead, Quote
from envbuild.doctor.names import USER, known_packages, package_named, packages_in, packages_spoken_of
from envbuild.doctor.paste import owners

# A launcher reports that its child failed, and never why.
_RELAYED = re.compile(
    r"ChildFailedError|CalledProcessError|subprocess-exited|ProcessExitedException|elastic"
    r"|Engine core init|See root cause"
)
_OF_VERSIONS = re.compile(
    r"(?i)\b(?:versions?|(?:up|down)grad\w+|updat(?:e|ing)|(?:re)?install(?:ed|ation)?|(?:in)?compatib\w+"
    r"|deprecated|no longer|removed|latest|release)\b"
)
_LACKING = re.compile(
    r"(?i)ImportError|\b(?:required?s?|not recogni[sz]e|not (?:available|found)|unknown|__spec__)\b"
)
_OF_AN_OPTION = re.compile(r"^ValueError: (?!.*\d\.\d).*\b\w+=[A-Za-z]")
_OF_THE_SYSTEM = re.compile(r"ImportError|OSError|CUDA|Segmentation|core dumped|INTERNAL ASSERT")
_OF_ARGUMENTS = re.compile(
    r"(?<!Type)(?<!Attribute)(?<!Key)(?<!NotImplemented)Error: .*(?i:\b(?:you|arguments?|must|should|please"
    r"|expected|invalid|cannot|only|shapes?|sizes?|length|dimensions?|tensors?)\b)"
    r"|FileNotFoundError|ADirectoryError|ZeroDivisionError|(?<!tuple index )out of range"
    r"|unrecognized arguments|are required:|: --[a-z]"
)
_OWNS_UP = re.compile(r"(?i)bug report|report (?:this|a bug)|(?:open|file) an issue|internal error")
_SLIP = re.compile(r"\b(?:Type|Attribute|UnboundLocal|Key|Name)Error|values to unpack|tuple index out")
_IMPORTING = re.compile(r"in <module>|\.py:\d+$")
_SMOKE = "`envbuild doctor --smoke` in that environment: if it passes, look to the script and its data."


@dataclass(frozen=True)
class _Failure(Quote):
    message: str
    packages: list[str]
    """The owners of the frames, innermost first."""
    statement: str
    importing: bool
    """Whether a package's own top-level code was running."""

    @property
    def libraries(self) -> list[str]:
        return [name for name in self.packages if name != USER]

    def in_script(self, cause: str, advice: str) -> Lead:
        return self.lead("script", (USER,), cause, advice, confidence="possible")


def lead(case: Case) -> Lead:
    paste = case.paste
    last = max(reversed(paste.exceptions), key=lambda each: _interest(case, each))
    if only_relayed(case):
        cause = "A launcher reports that its worker failed. The worker's own error is not in the text."
        advice = "Add the lines above this traceback. If there are none, look for a kill in `dmesg`."
        return last.lead(UNKNOWN, (), cause, advice, confidence="unknown")
    frames = paste.frames_before(last.line)
    failure = _Failure(
        **vars(last),
        message=paste.message(last),
        packages=owners(frames),
        statement=" ".join(paste.lines[frames[-1].line + 1 : last.line]) if frames else "",
        importing=any(_IMPORTING.search(paste.lines[at.line]) for at in frames[-4:] if at.package != USER),
    )
    return (
        _of_versions(case, failure)
        or _of_script(case, failure)
        or retold(case)
        or _of_subject(case, last, failure.libraries)
        or _of_type(failure)
        or _unknown(case, failure)
    )


def only_relayed(case: Case) -> bool:
    return all(_RELAYED.search(each.text) for each in case.paste.exceptions)


def retold(case: Case) -> Lead | None:
    """The writer's own sentence that ties the failure to a package and its version."""
    for quote in case.paste.retold:
        named = packages_spoken_of(re.sub(r"\S*/\S*", "", quote.text))[:2]
        if quote.fatal and quote in case.paste.exceptions and not packages_in(quote.text):
            continue
        if named and (_OF_VERSIONS.search(quote.text) or re.search(r"(?:[=>]=? ?| v?)\d+\.\d", quote.text)):
            cause = f"The text ties the failure to the version of {' and '.join(named)}."
            advice = "Go back to the last version that worked. For more, paste the whole traceback."
            return quote.lead("reported-version", named, cause, advice, confidence="possible")
    first = next(iter(case.paste.retold), None)
    if first and not case.paste.exceptions and re.search("(?i)error|exception|load|import", first.text):
        return _of_subject(case, first, [])
    return None


def _of_subject(case: Case, quote: Quote, libraries: list[str]) -> Lead | None:
    """Only a suspicion, and so a warning: the package in whose code or words the failure is."""
    known = (name for name in libraries if name in known_packages())
    subject = next(known, None) if libraries else case.paste.subject(quote)
    if subject is None or re.search("CUDA|Segmentation|core dumped", quote.text):
        return None
    cause = f"The failure is in {case.facts.named(subject)}, and the text does not show why."
    advice = "Try the version that the script was written for, or the latest."
    return quote.lead(SUSPICION, (subject,), cause, advice, "", "possible", _SMOKE, "warning")


def _of_versions(case: Case, failure: _Failure) -> Lead | None:
    libraries = failure.libraries
    advised = re.search(r"pip install (?:-\S+ )*([A-Za-z][\w-]+)(?![+:\w])", failure.message)
    named = [package_named(advised[1])] if advised else packages_in(failure.message.partition(": ")[2])
    objects = _OF_VERSIONS.search(failure.message) or _LACKING.search(failure.message)
    if named and objects and (advised or not _OF_AN_OPTION.search(failure.message)):
        cause = f"The message itself objects to the installed {case.facts.named(named[0])}, or misses it."
        advice = "Install the version that it asks for, and restart Python."
        return failure.lead("requirement", (named[0], *libraries[:1]), cause, advice, confidence="possible")
    if not libraries or failure.packages[0] == USER:
        return None
    inner = case.facts.named(libraries[0])
    if "SyntaxError" in failure.message:
        cause = f"{inner} has code that this Python cannot run."
        advice = "Use a release that supports this Python, or a newer Python."
        command = case.upgrade(libraries[0])
        return failure.lead("syntax", (libraries[0], "system"), cause, advice, command)
    if failure.importing or "ImportError" in failure.text:
        cause = (
            f"{inner} failed during an import, before it had any input: the packages do not fit each other."
        )
        advice = "Upgrade the one that is older, or remove it if you do not use it:"
        command = case.upgrade(*libraries[:2])
        return failure.lead("import-failure", libraries[:2], cause, advice, command, "possible")
    return None


def _of_script(case: Case, failure: _Failure) -> Lead | None:
    packages, text = failure.packages, failure.text
    if _OF_THE_SYSTEM.search(text) or _OWNS_UP.search(text) or (not packages and retold(case)):
        return None
    inner = case.facts.named(packages[0]) if packages else "A function"
    if packages[:1] == [USER]:
        cause = "The error was raised in the script itself, not in an installed package."
        return failure.in_script(cause, "Look at the line that the last frame shows.")
    called_torch = packages[:2] == ["torch", USER]
    if packages and _SLIP.search(text) and "raise " not in failure.statement and not called_torch:
        cause = f"{inner} met a value that it did not expect, from the script or from another package."
        advice = (
            "Check what the script passes. If a package was updated lately, go back to see if that helps."
        )
        blames = (USER, *failure.libraries[:2])
        return failure.lead("unexpected-value", blames, cause, advice, "", "possible", _SMOKE, "warning")
    if "raise ValueError" in failure.statement or called_torch or _OF_ARGUMENTS.search(text):
        cause = f"{inner} refused the arguments or the data that it was given."
        return failure.in_script(cause, "Read the message against your own call.")
    return None


def _of_type(failure: _Failure) -> Lead | None:
    """Where nothing names a package, Python's own meaning of the exception is all there is."""
    if failure.packages or not re.search(r"\b(?:Value|Key|Index)Error: ", failure.text):
        return None
    cause = "A value, key or index was wrong. That comes from the script's settings or its data, as a rule."
    return failure.in_script(cause, "Check those against the message, or paste the whole traceback.")


def _unknown(case: Case, failure: _Failure) -> Lead:
    where = f" It was raised in {case.facts.named(failure.packages[0])}." if failure.packages else ""
    if re.search("Segmentation|SIGSEGV", failure.text):
        advice = "Run it again with `python -X faulthandler`, and add the frames that this prints."
    elif case.facts.packages:
        advice = f"Run {_SMOKE}"
    else:
        advice = "Add the output of `python -m torch.utils.collect_env`."
    cause = f"envbuild does not know the cause of this error.{where}"
    return failure.lead(UNKNOWN, (), cause, advice, confidence="unknown")


def _interest(case: Case, exception: Quote) -> tuple[bool, bool]:
    return not _RELAYED.search(exception.text), bool(case.paste.frames_before(exception.line))
