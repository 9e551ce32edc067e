"""The proof as a check of the suite."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from ..plan import PROOF
from ..schedule import Result
from ..spec import Spec
from .failures import GPU
from .proof import Proof


def result_of(proof: Proof, spec: Spec, others: Sequence[Result]) -> Result:
    """Leaves to the checks `import.*` among `others` what they have found themselves."""
    stack = [check for check in others if check.id.startswith("import.") and check.status == "failed"]
    broken = {check.id.partition(".")[2] for check in stack}
    failures = [each for each in proof.failures if broken.isdisjoint({each.subject, *each.callers})]
    result = Result(PROOF, "cpu", "passed", details={"imported": proof.imported})
    if failures:
        first = failures[0]
        more = f" ({len(failures) - 1} more fail)" if failures[1:] else ""
        result.status = "failed"
        result.reason = f"{first.statement}: {first.message}{more}"
        result.blames = [first.subject]
        result.fix = f"`envbuild lock {spec.profile} --prove` looks for versions that work."
        result.details["log"] = first.log
    elif proof.failures:
        result.status = "not-run"
        result.reason = f"{min(broken)} does not import"
    elif proof.not_run:
        result.reason = "; ".join(f"{each.statement} needs {each.machine_lacks}" for each in proof.not_run)
        # The profile's own machine has a GPU, but it need not have a display.
        if any(each.machine_lacks == GPU for each in proof.not_run):
            result.status = "not-run"
    sys.stderr.write(
        f"{result.status:<8}{result.device:<9}{PROOF}{': ' if result.reason else ''}{result.reason}\n"
    )
    return result
