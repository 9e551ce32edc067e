"""What looks like a mistake in the script, where the text shows that a package changed beneath it."""

import re
from collections.abc import Iterator, Sequence

from envbuild.base.packages import is_nvidia_wheel
from envbuild.doctor.case import Case
from envbuild.doctor.model import SUSPICION, UNKNOWN, Lead, Quote
from envbuild.doctor.names import known_packages, package_named, packages_spoken_of

_VAGUE = ("tensor-mismatch", "wrong-value", "script", "unexpected-value", SUSPICION, UNKNOWN)
_MODEL_CODE = re.compile(r"transformers_modules/|/modeling_\w+\.py")
# What transformers hands to a model's code, in a form that changes between releases.
_PROTOCOL = re.compile(r"(?i)past_|cache|_mask|position_|rotary|rope|prepare_inputs")
_RELEASE = r"(?P<name>[a-z][\w-]{1,40})(?: version)? ?(?:[=>]=? ?|v)?\d+\.\d"
_CHANGES = (
    r"\b(?:upgrad|updat|bump)\w{1,3} from v?\d[\d.]{2,20} to v?\d[\d.]{2,20} (?P<name>[a-z][\w-]{1,40})",
    r"\b(?:upgrad|updat|bump)\w{1,3} (?P<name>[a-z][\w-]{1,40}) from v?\d",
    rf"\b(?:upgrading|updating|bumping) to {_RELEASE}",
    r"(?:after|since) (?:I |we )?(?:upgrad|updat|bump)(?:ing"
    r"|ed) (?:to )?(?:the latest )?(?P<name>[a-z][\w-]{1,40})",
    rf"\b(?:crash(?:es)?|breaks?|broken|regression|only|worked|works|fine) [\w ]{{0,30}}?(?:with|in|on"
    rf"|since) {_RELEASE}",
)


def leads(case: Case, others: Sequence[Lead]) -> Iterator[Lead]:
    fatal = [lead for lead in others if lead.fatal]
    quote = fatal[0].quote if fatal else None
    if quote and all(lead.kind in _VAGUE for lead in fatal):
        yield from filter(None, [_model_code(case, quote) or _told(case, quote)])


def _model_code(case: Case, quote: Quote) -> Lead | None:
    frames = [frame for frame in case.paste.frames_before(quote.line) if frame.package != "torch"]
    if not frames or frames[-1].package == "transformers" or not _MODEL_CODE.search(frames[-1].path):
        return None
    code = " ".join(case.paste.lines[frames[-1].line : quote.line + 1]).replace(frames[-1].path, "")
    if not _PROTOCOL.search(code):
        return None
    return quote.lead(
        "model-code",
        ("transformers",),
        f"The model brings its own code, which expects another form of cache, mask or positions than "
        f"{case.facts.named('transformers')} passes.",
        "Install the `transformers_version` of the model's config.json, or drop `trust_remote_code` if "
        "transformers has that model itself.",
        check="If it fails with that version too, look to the inputs.",
    )


def _told(case: Case, quote: Quote) -> Lead | None:
    for pattern in _CHANGES:
        for hit in case.paste.hits(pattern):
            package = next(iter(packages_spoken_of(hit["name"])), package_named(hit["name"]))
            if package in known_packages() or package in case.facts.packages or is_nvidia_wheel(package):
                cause = f"The text says that the failure comes and goes with the version of {package}."
                advice = "Go back to the last version that worked, and read the release notes of the next."
                return Lead("changed-package", (package,), cause, advice, quote=quote, evidence=(hit.text,))
    return None
