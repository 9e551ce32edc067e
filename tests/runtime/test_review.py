from dataclasses import replace

import pytest

from envbuild import load_profile
from envbuild.image.plan import make_plan
from envbuild.model.lock import PayloadPin
from envbuild.model.lock_file import stored
from envbuild.model.profile import available
from envbuild.reports import Check, Report
from envbuild.runtime.review import with_review

PASSED = Report("p", "verified", "It passed.", (Check("host.copy", "passed", "cpu"),))


def plan_of(name):
    profile = load_profile(name)
    return make_plan(profile, *stored(profile))


@pytest.mark.parametrize("name", list(available()))
def test_nothing_is_said_of_a_built_in_lock(project, name):
    assert with_review(PASSED, plan_of(name), None) == PASSED


def test_a_broken_rule_fails_a_passing_suite_unless_it_is_waived(project):
    plan = plan_of("t4-cu121")
    wheels = [replace(w, version="5.27.1") if w.name == "transformers" else w for w in plan.lock.wheels]
    plan = replace(plan, lock=replace(plan.lock, wheels=tuple(wheels)))
    report = with_review(PASSED, plan, None)
    broken = [check.id.removeprefix("rules.") for check in report.checks if check.status == "failed"]
    assert report.verdict == "failed"
    assert "transformers-disables-torch" in broken

    waiving = replace(plan.profile, waive=dict.fromkeys(broken, "tried"))
    assert with_review(PASSED, replace(plan, profile=waiving), None) == PASSED


@pytest.mark.parametrize(("version", "notes"), [("0.0.1", 1), ("999", 0)])
def test_other_guards_are_newer_only_if_the_pinned_release_is_not(project, version, notes):
    plan = plan_of("cpu")
    lock = replace(plan.lock, payload=PayloadPin(version, "0" * 64))
    report = with_review(PASSED, replace(plan, lock=lock, payload=replace(plan.payload, guards={})), None)
    assert (report.verdict, [finding.severity for finding in report.findings]) == (
        "verified",
        ["note"] * notes,
    )
