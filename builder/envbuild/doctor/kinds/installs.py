"""A requirement that a package states and the environment misses, and installs that cannot work."""

import re
from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from envbuild.compat.builds import cuda_of_index, cuda_versions, is_future_cuda, torch_builds
from envbuild.compat.ranges import holds
from envbuild.compat.tables import dotted
from envbuild.doctor.case import Case
from envbuild.doctor.model import Confidence, Lead
from envbuild.doctor.names import USER, known_packages, package_named
from envbuild.doctor.paste import Hit
from envbuild.doctor.versions import VERSION

_NAME = r"(?<![\w.-])(?P<name>[a-z][\w-]{0,50})"
_SPAN = r"(?P<span>(?:[<>=!~]=?=? ?\d[\w.*+]{0,30}(?<!\.),? ?){1,6})"
_CLASH = (
    r"Cannot install (?=.{0,400}conflicting dependencies)|No solution found when resolving"
    r"|The conflict is caused by"
    r"|UnsatisfiableError|Could not solve for environment specs"
)
_STATED = (
    rf"(?P<caller>(?<![\w.-])[\w.-]{{1,50}}) \S{{1,30}} (?:requires"
    rf"|has requirement) {_NAME}(?:\[\w+\])?{_SPAN}(?:;[^,]{{0,150}})?,? but (?:you|it)",
    rf"{_NAME} ?{_SPAN}is required",
    rf"(?:requires?|needs?) (?:the )?{_NAME}(?: version| library)? ?{_SPAN}",
    rf"(?:upgrade|update) {_NAME} to (?:at least |version |>= ?)v?(?P<floor>\d+\.[\d.]*\d)",
    rf"(?:requires?|needs?) {_NAME} (?:version )?v?(?P<floor>\d+\.[\d.]*\d) or (?:higher|later|newer|above)",
    rf"{_NAME} (?:version )?(?:must|should|needs? to) be (?:at least |greater than "
    r"|>= ?)v?(?P<floor>\d+\.[\d.]*\d)",
    rf"(?:requires?|needs?) {_NAME} (?:version )?v?(?P<ceiling>\d+\.[\d.]*\d) or (?:less|lower|older"
    r"|earlier)",
    rf"requires a different (?P<name>Python): \S+ not in {_SPAN}",
    rf"pip install (?:-\S+ )*{_NAME}(?=[<>]){_SPAN}(?P<advised>)",
    rf"incompatible version of {_NAME}\. Found version \S+ but only versions? (?:above "
    r")?(?P<floor>\d+\.[\d.]*\d)",
)


def leads(case: Case) -> Iterator[Lead]:
    paste = case.paste
    for pattern in _STATED:
        yield from filter(None, (_stated(case, hit) for hit in paste.hits(pattern)))
    for hit in paste.hits(
        rf"requires (?:the latest version of |the )?{_NAME}(?: library but|: pip| to be installed)"
        r"|No package metadata was found for ([\w-]+)"
        r"|(?:the package|Please install) ([\w-]+) (?:seems to be not|to use)"
        r"|([\w-]{2,40}) package is not available"
        r"|(?:not found in your environment:|To support \w+ [^.]{0,40}, please install) ([\w-]+)"
    ):
        yield _absent(case, hit, package_named(hit.captured))
    for hit in paste.hits(r"pytorch\.org/whl/(cu\d{2,3})\b"):
        cuda = cuda_of_index(hit[1].lower())
        known = cuda_versions(torch_builds())
        if cuda and Version(cuda) > Version(known[0]) and cuda not in known and not is_future_cuda(cuda):
            yield _no_index(case, hit, cuda)
    for hit in paste.hits(
        rf"(?:No matching distribution found for|satisfies the requirement) {_NAME}(?:=={VERSION})?"
    ):
        yield _no_wheel(case, hit, hit[2])
    for hit in paste.hits(
        r"(?:Failed building wheel for|Failed to build|Could not build wheels for) (?!install)([\w-]+)"
    ):
        package = package_named(hit[1])
        cause = f"No wheel of {package} fits this Python and system, and building it from source failed."
        advice = (
            "Use a version or a Python that has a wheel. The compiler's first error says what a build lacks."
        )
        yield hit.lead("source-build", (package, "system"), cause, advice, confidence="possible")
    for hit in paste.hits(
        rf"{_NAME}-\d\S{{1,120}}\.whl is not a supported wheel"
        rf"|Distribution ([\w-]+)==.{{0,200}}cant be installed"
    ):
        yield _no_wheel(case, hit)
    yield from (_unresolvable(case, hit) for hit in paste.hits(_CLASH))
    extension = paste.find(
        r"pip\d? install (?:-\S+ )*(flash.attn|xformers|deepspeed|mamba.ssm|auto.?[ag]\w+)"
    )
    if extension or paste.has(r"pip-build-env|build_meta\.py|requirements to build wheel|egg_info"):
        for hit in paste.hits(r"No module named (?:torch|packaging)\b"):
            cause = "The package imports torch while it is built, and builds run in an empty environment."
            advice = "Install torch and packaging first, then repeat the command with `--no-build-isolation`."
            blames = (package_named(extension[1]) if extension else None, USER, "torch")
            yield hit.lead("source-build", blames, cause, advice, confidence="certain")


def _unresolvable(case: Case, hit: Hit) -> Lead:
    said = case.paste.flat[hit.match.start() : hit.match.start() + 800]
    words = re.findall(r"(?<![\w.-])([A-Za-z][\w.-]*)(?:==|[<>]=?)\d", said)
    names = dict.fromkeys(map(package_named, words))
    cause = "The requirements contradict each other, so the installer refused them."
    advice = "Remove the pin of the package that another one already decides, as torch decides triton."
    return hit.lead("unresolvable", (*list(names)[:3], USER), cause, advice, confidence="certain")


def _stated(case: Case, hit: Hit) -> Lead | None:
    groups = hit.match.groupdict()
    package = package_named(hit["name"])
    try:
        bound = f"<={groups['ceiling']}" if "ceiling" in groups else f">={groups.get('floor')}"
        span = SpecifierSet((groups.get("span") or bound).replace(" ", "").rstrip(","))
    except InvalidSpecifier:
        return None
    if "advised" in groups and not hit.fatal:
        return None
    if package == "python":
        advice = "Use such a Python, or an older release."
        return hit.lead("requirement", ("system",), f"A package needs Python {span}.", advice)
    have = case.stack.versions.get(package)
    if have and holds(span, have):
        cause = f"{case.facts.named(package)} is new enough, so the process still has an older one loaded."
        advice = "Restart Python or the kernel."
        return hit.lead("stale-process", (USER, package), cause, advice) if hit.fatal else None
    if "caller" in groups:  # Only pip's own complaint names it.
        return unmet(case, package_named(hit["caller"]), package, span, hit, "possible")
    if not hit.fatal and package not in known_packages():
        return None
    caller = next((name for name in hit.packages if name != package), None)
    if caller is None and case.paste.has("Disabling PyTorch|Using (?:the )?Trainer|quantization|torch.load"):
        caller = "transformers"
    confidence: Confidence = "certain" if hit.fatal and have else "likely"
    return unmet(case, None if caller == USER else caller, package, span, hit, confidence)


def unmet(
    case: Case, caller: str | None, package: str, span: SpecifierSet, hit: Hit | None, confidence: Confidence
) -> Lead:
    facts = case.facts
    has = f", and {facts.packages[package]} is installed" if package in facts.packages else ""
    cause = f"{facts.named(caller or 'A package')} needs {package}{span}{has}."
    command = ""
    if package == "torch":
        command = case.other_release(lambda series: holds(span, Version(dotted(series))))
    advice = f"Use a release of {caller} that accepts it, or:" if caller else ""
    blames = (package, caller) if caller else (package,)
    command = command or case.install(f"{package}{span}")
    return Lead("requirement", blames, cause, advice, command, confidence, hit)


def _absent(case: Case, hit: Hit, package: str) -> Lead:
    quantizing = re.search(r"(?i)bitsandbytes|[48].?bit", hit.text)
    blames = (package, "bitsandbytes" if quantizing else None)
    cause = f"{package} is missing or too old for this feature, or was installed after Python had started."
    advice = "Run this, then restart Python or the kernel:"
    command = case.upgrade(package) or case.install(package)
    check = "Old releases of transformers say the same when they see no GPU." if quantizing else ""
    return hit.lead("requirement", blames, cause, advice, command, check=check)


def _no_index(case: Case, hit: Hit, cuda: str) -> Lead:
    cause = (
        f"PyTorch has no index for CUDA {cuda}, so this command finds nothing there. Wheels bring their own "
        "CUDA: the version that nvcc or nvidia-smi prints does not choose the index."
    )
    command = case.other_torch(lambda build: (build.cuda or "")[:2] == cuda[:2])
    return hit.lead("no-such-index", ("torch", USER), cause, "", command, "certain")


def _no_wheel(case: Case, hit: Hit, version: str = "") -> Lead:
    package = package_named(hit.captured)
    if "+" in version:
        cause = f"{package} {version} is a build that only PyTorch's own index can have."
        advice = "Add that build's `--index-url`, and check that it has wheels for this Python."
    else:
        python = f"Python {case.facts.python}" if case.facts.python else "this Python"
        cause = f"The index has no such release of {package} for {python} on this system."
        advice = "Use a version that pip lists as available, or a 64-bit Python that the release supports."
    check = "`python -m pip debug --verbose` lists the kinds of wheel that this Python accepts."
    return hit.lead("no-wheel", (package, "system"), cause, advice, check=check)
