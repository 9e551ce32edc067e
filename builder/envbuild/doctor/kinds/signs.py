"""Faults whose message says enough: memory, the system, dtypes and mistakes in a script."""

from collections.abc import Iterator
from typing import Any

from envbuild.doctor.case import Case
from envbuild.doctor.model import SECOND_SUSPECT, Lead
from envbuild.doctor.names import USER, all_signs


def leads(case: Case) -> Iterator[Lead]:
    paste = case.paste
    for sign in all_signs():
        hit = paste.find("|".join(sign["patterns"]))
        if hit is None or ("unless" in sign and paste.has(sign["unless"])):
            continue
        if "with" in sign and not (paste.has(sign["with"]) or sign.get("or_package") in case.facts.packages):
            continue
        if sign.get("before_ampere") and case.facts.gpu and case.facts.gpu.native_bf16:
            continue
        blames = list(sign["blames"])
        if sign.get("blames_caller"):
            blames += [name for name in hit.packages[:1] if name != USER]
        confidence = sign.get("confidence", "likely")
        check = sign.get("tell_apart", "")
        yield hit.lead(
            sign["id"], blames, sign["cause"], sign["fix"], _command(case, sign), confidence, check
        )
        if other := sign.get("otherwise"):
            command = _command(case, other)
            yield hit.lead(SECOND_SUSPECT, other["blames"], other["cause"], other["fix"], command, "possible")


def _command(case: Case, sign: dict[str, Any]) -> str:
    return case.install(*sign["install"]) if "install" in sign else case.upgrade(*sign.get("upgrade", ()))


def sign_lead(name: str, evidence: str) -> Lead:
    """A warning of a fault that was found on the machine, before any job has met it."""
    sign = next(sign for sign in all_signs() if sign["id"] == name)
    blames = tuple(sign["blames"])
    return Lead(name, blames, sign["cause"], sign["fix"], severity="warning", evidence=(evidence,))
