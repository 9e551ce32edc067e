"""A name that one package asks for and another lacks: a module, an attribute or an argument."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envbuild.compat.stack import series_of
from envbuild.doctor.case import Case
from envbuild.doctor.model import Confidence, Lead
from envbuild.doctor.names import PYTHON, USER, data, known_packages, owner, package_of_module, packages_in
from envbuild.doctor.paste import Hit
from envbuild.doctor.repair import companions

_DOTTED = r"([\w.]{0,200}\w)"
_CALL = (
    r"(?<![\w.])(?:([\w.<>]{1,120})\.)?(\w{1,80})\(\) (?:got an unexpected keyword argument (\w+)"
    r"|got multiple values for (?:keyword )?argument|missing \d required"
    r"|takes (?:from \d+ to )?\d+ positional)"
)
# These pass a call on without being party to it.
_RELAYS = re.compile(
    r"nn/modules/module\.py|_contextlib\.py|deprecation\.py|accelerate/(?:hooks|utils/operations)\.py"
    r"|autocast_mode\.py|_validators\.py|utils/import_utils\.py|_dynamo/eval_frame\.py"
)
# No release takes names from these, so a script that misses one has the wrong object in hand.
_STABLE = re.compile(r"Tensor|Parameter|(?:Distributed)?DataParallel|DataLoader|DatasetDict|\w+Output\w*")
_SAID_INSTALLED = (
    r"\b{0} (?:(?:is|was|has been|already|actually|definitely) )+installed"
    r"|(?:already|though I(?: have)?) installed {0}\b"
)
_WHICH_PYTHON = 'Compare `python -c "import sys; print(sys.executable)"` with `pip -V`.'


def leads(case: Case) -> Iterator[Lead]:
    paste = case.paste
    for hit in paste.hits(
        rf"cannot import name (\w+) from (partially initialized module )?{_DOTTED}(?: \(([^()]*)\))?"
    ):
        yield _in_module(case, hit, hit[3], f"{hit[3]}.{hit[1]}", hit[4], circular=bool(hit[2]))
    for hit in paste.hits(r"cannot import name (\w++)(?! from)"):  # Cut short
        if provider := owner("objects", hit[1]) or paste.subject(hit):
            yield _pair(case, hit, _caller(case, hit, provider), provider, hit[1], "possible")
    for hit in paste.hits(
        rf"(partially initialized )?module {_DOTTED} (?:from (\S+) )?has no attribute (\w+)"
    ):
        yield _in_module(case, hit, hit[2], f"{hit[2]}.{hit[4]}", hit[3], circular=bool(hit[1]))
    for hit in paste.hits(rf"No module named {_DOTTED}(; \S+ is not a package)?"):
        yield _module(case, hit)
    for hit in paste.hits(r"(?:type object (?:\w+\.){0,5}(\w+)|\b(\w{1,80}) object) has no attribute (\w+)"):
        yield _attribute(case, hit, hit[1] or hit[2], hit[3])
    for hit in paste.hits(r"property (\w+) of (\w+) object has no setter|cant set attribute (\w+)"):
        if provider := owner("objects", hit[2]) or owner("words", hit[1] or hit[3]):
            name = f"a way to set {hit[1] or hit[3]}"
            yield _pair(case, hit, _caller(case, hit, provider), provider, name, "likely")
    for hit in paste.hits(_CALL):
        yield _argument(case, hit)
    for hit in paste.hits(r"NameError: name (\w+) is not defined"):
        caller = _caller(case, hit)
        provider = owner("objects", hit[1])
        if caller not in (None, USER) or (caller is None and provider not in (None, "builtins")):
            provider = provider or next(iter(packages_in(hit[1])), "torch")
            yield _pair(case, hit, caller, provider, f"the name {hit[1]}", "possible")


def _caller(case: Case, hit: Hit, besides: str | None = None) -> str | None:
    for frame in reversed(hit.frames):
        relays = _RELAYS.search(frame.path) or "__getattr__" in case.paste.lines[frame.line]
        if frame.package != besides and not relays:
            return frame.package
    lazy = case.paste.find(r"Failed to import (\w+)\.")
    package = package_of_module(lazy[1]) if lazy else None
    return package if package != besides else None


def _in_module(case: Case, hit: Hit, module: str, name: str, file: str, *, circular: bool) -> Lead:
    provider = package_of_module(module)
    stray = file.endswith(f"/{module}.py") and not re.search(r"(?i)-packages|/lib/", file)
    if stray or file == "unknown location":
        return _shadowed(case, hit, module)
    if provider == PYTHON:
        return _python(case, hit, name)
    if circular and provider in companions():
        cause = (
            f"{case.facts.named(provider)} stopped half-way through its import, as when it is built for "
            "another torch."
        )
        command = case.matching_companion(provider)
        return hit.lead("companion-build", (provider, "torch"), cause, "Then restart Python.", command)
    if circular or _caller(case, hit) == provider:
        return _inconsistent(case, hit, provider, name)
    return _pair(case, hit, _caller(case, hit, provider), provider, name, "likely")


def _module(case: Case, hit: Hit) -> Lead:
    module = hit[1]
    package = package_of_module(module)
    named = case.facts.named(package)
    if hit[2]:
        return _shadowed(case, hit, module)
    if package == PYTHON or module in ("imp", "cgi"):
        return _python(case, hit, module)
    if "." in module and package != "protobuf" and not module.startswith("distutils"):
        if re.search(r"\._?C$|_cuda$", module):
            cause = f"{named} was installed without its compiled part, or for another Python."
            advice = "Do not start Python inside the package's source folder."
            return hit.lead("damaged-install", (package,), cause, advice, case.reinstall(package))
        return _in_module(case, hit, module, module, "", circular=False)
    caller = _caller(case, hit, package)
    if package in case.facts.packages and package != "setuptools":
        cause = f"{named} is listed, but the Python that ran does not see it."
        advice = "Install with that very Python: `python -m pip install`, or `%pip install` in a notebook."
        return hit.lead("other-interpreter", (package, USER), cause, advice, check=_WHICH_PYTHON)
    if case.paste.has(_SAID_INSTALLED.format(re.escape(module))) and not case.facts.complete:
        cause = (
            f"If {package} is installed, another Python ran: another environment's, or an isolated build's."
        )
        advice = (
            "Install with `python -m pip`. If the error came during an install, add `--no-build-isolation`."
        )
        return hit.lead("other-interpreter", (USER, "system"), cause, advice, check=_WHICH_PYTHON)
    by = f", and {case.facts.named(caller)} imports it" if caller else ""
    cause = f"{package} is not installed for the Python that ran{by}."
    if module == "pkg_resources":
        state = f"{named} does not have it" if package in case.facts.packages else "That is not installed"
        cause = f"pkg_resources is part of setuptools before 82{by}. {state}."
        return hit.lead("not-installed", (package,), cause, "", case.install("setuptools<82"))
    if package in (*known_packages(), *data("names")["aliases"].values(), *data("names")["installable"]):
        return hit.lead("not-installed", (package,), cause, "", case.install(package))
    # Anyone may have registered a name on PyPI, so a guess at one is no command to paste.
    if caller in (None, USER):
        advice = (
            f"If {module} is your own module, run from its folder. Otherwise install the package that has it."
        )
        return hit.lead("not-installed", (package, USER), cause, advice)
    advice = f"Install the package that has the module {module}. The documentation of {caller} names it."
    # A package tries its own private parts first, and goes on without them.
    confidence: Confidence = "possible" if module.startswith("_") else "likely"
    return hit.lead("not-installed", (package, caller), cause, advice, confidence=confidence)


def _attribute(case: Case, hit: Hit, kind: str, name: str) -> Lead:
    provider = owner("objects", kind)
    caller = _caller(case, hit)
    kind = "value" if kind.lower() in ("the", "a", "an", "this") else kind
    if provider is None and caller in (None, USER):
        provider = owner("words", name) or (None if caller else case.paste.subject(hit))
    if caller == USER and _STABLE.fullmatch(kind):
        provider = None
    if provider == "builtins" or (provider is None and caller in (None, USER)):
        where = caller or case.paste.subject(hit)
        inside = None if where == USER else where
        cause = f"The code was given a {kind} where it needs something that has `{name}`."
        advice = (
            "Trace that value back from the last frame: an earlier step gave the wrong thing, or nothing."
        )
        lead = hit.lead("wrong-value", (inside, USER), cause, advice, confidence="possible")
        return replace(lead, severity="warning") if inside else lead
    provider = provider or str(caller)
    # `__getattr__` raises in the class's own package, so the frame that asked is the one before.
    asked_by_another = len(hit.packages) > 1 and hit.packages[0] == provider
    other = _caller(case, hit, provider) if caller != provider or asked_by_another else None
    return _pair(case, hit, other, provider, f"{kind}.{name}", "likely" if other else "possible")


def _argument(case: Case, hit: Hit) -> Lead:
    kind = hit[1].rpartition(".")[2]
    provider = owner("objects", kind) or owner("objects", hit[2])
    caller = _caller(case, hit)
    call = f"{kind}.{hit[2]}()" if kind else f"{hit[2]}()"
    name = f"the argument `{hit[3]}` of {call}" if hit[3] else f"another signature of {call}"
    if "multiple values" in hit[0] and caller in (None, USER):  # One argument is given twice.
        provider = None
    elif provider in (None, "builtins") and caller in (None, USER):
        provider = owner("words", hit[3]) or (None if caller else case.paste.subject(hit))
    if provider in (None, "builtins"):
        if caller in (None, USER):
            cause = f"The call does not fit the function: it needs {name}."
            advice = "Compare the call with the signature in the version that is installed."
            return hit.lead("missing-name", (USER,), cause, advice, confidence="possible")
        provider = str(caller)
    return _pair(case, hit, _caller(case, hit, provider), str(provider), name, "likely")


def _pair(case: Case, hit: Hit, caller: str | None, provider: str, name: str, confidence: Confidence) -> Lead:
    named = case.facts.named
    cause = f"{named(caller or 'Something')} asks for {name}, which {named(provider)} does not have."
    check = f"The release notes of {provider} say whether it was added later or has been removed."
    blames = [provider, caller] if caller else [provider]
    if caller is None:
        named_here = {*case.facts.packages, *packages_in(case.paste.flat)}
        callers = [each for each in data("names")["callers"].get(provider, ()) if each in named_here]
        if 0 < len(callers) <= 2:
            blames += callers
            cause += f" That may be {' or '.join(map(named, callers))}."
        check = "The last `File` line above the error names the package that asks. Paste the whole traceback."
    ruled = any(each.kind == "conflict" and set(blames) <= set(each.blames) for each in case.matches)
    command = case.command(case.repair()) if ruled else ""
    advice = "The rules know these versions to conflict."
    if not command:
        advice, command = _guess_fix(case, caller, provider)
    return hit.lead("missing-name", blames, cause, advice, command, confidence, check)


def _guess_fix(case: Case, caller: str | None, provider: str) -> tuple[str, str]:
    """Advice and a command, for two packages that no rule knows to conflict."""
    version = case.stack.versions.get(provider)
    # torch seldom removes a name, so it is nearly always the older of the two.
    if provider == "torch" and version and caller != USER:
        advice = (
            f"torch is probably the older one. Go back to an earlier {caller or 'caller'}, or move torch up:"
        )
        if newer := case.other_release(lambda series: series > series_of(version)):
            return advice, newer
    upgrade = case.upgrade(provider, caller)
    remark = " triton's version follows from torch's." if provider == "triton" else ""
    if caller not in (None, USER):
        return f"One is much older than the other. Upgrade both:{remark}", upgrade
    if_removed = "change that line" if caller else "upgrade the package that asks"
    if version and upgrade:
        if_removed += f", or go back with `{case.install(f'{provider}<{version.major}.{version.minor}')}`"
    if_new = f"run `{upgrade}`" if upgrade else f"upgrade {provider}"
    return f"If it was removed, {if_removed}. If it is new, {if_new}.{remark}", ""


def _inconsistent(case: Case, hit: Hit, package: str, name: str) -> Lead:
    cause = (
        f"{case.facts.named(package)} cannot find its own {name}, so parts of two versions are mixed: it was "
        "replaced while Python was running, or an earlier import or install of it failed half-way."
    )
    advice = "Restart Python or the notebook's kernel. If the error stays:"
    check = f"If a new process fails too, check that none of your files is named after {package}."
    return hit.lead("damaged-install", (package, USER), cause, advice, case.reinstall(package), check=check)


def _shadowed(case: Case, hit: Hit, module: str) -> Lead:
    top = module.partition(".")[0]
    package = package_of_module(module)
    blames = (USER,) if package == PYTHON else (USER, package)
    cause = (
        f"Python took a stray file or folder named {top} for the package: "
        "yours, or the rest of an old install."
    )
    check = f'`python -c "import {top}; print({top})"` shows which one is loaded.'
    if package not in known_packages():
        return hit.lead("shadowed-module", blames, cause, "Rename it.", check=check)
    advice = "Rename or remove it. If the package itself is incomplete:"
    return hit.lead("shadowed-module", blames, cause, advice, case.reinstall(package), check=check)


def _python(case: Case, hit: Hit, name: str) -> Lead:
    caller = _caller(case, hit) or ("setuptools" if "ImpImporter" in name else None)
    python = f"Python {case.facts.python}" if case.facts.python else "this Python"
    if name.startswith("_"):
        advice = "Use a complete Python: `uv python install`."
        return hit.lead("python-build", ("system",), f"{python} was compiled without {name}.", advice)
    cause = f"{case.facts.named(caller or 'Something')} asks for {name}, which {python} does not have."
    advice = "Use a Python that this release supports, or a release that supports this Python."
    return hit.lead("missing-name", (caller, "system"), cause, advice, case.upgrade(caller))
