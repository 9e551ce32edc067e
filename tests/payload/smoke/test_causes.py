"""One cause is told once, by the suite, by doctor and in the terminal."""

import json

import pytest
from rich.console import Console

from envbuild.doctor.reports import explain_report
from envbuild.model.profile import load
from envbuild.payload.smoke import report, text
from envbuild.payload.smoke.hardware import Hardware
from envbuild.payload.smoke.schedule import Result
from envbuild.payload.smoke.spec import Spec
from envbuild.reports import Report
from envbuild.reports.markdown import matrix
from envbuild.reports.terminal import table

PACKAGES = {"torch": "2.10.0", "transformers": "4.39.3", "accelerate": "1.0.0"}


def wrong(name, reason, device="cpu"):
    blames = ("bitsandbytes", "torch") if name.startswith("kernel") else (name.partition(".")[0],)
    return Result(name, device, "failed", reason, blames, f"Mend {blames[0]}.")


def raised(name, reason):
    result = wrong(name, reason)
    result.details["log"] = (
        f'Traceback (most recent call last):\n  File "/app/check.py", line 1, in f\n{reason}'
    )
    return result


def build(results):
    return report.build(Spec(), Hardware(Spec(), {}), PACKAGES, results, partial=False)


def errors(built):
    return [finding["cause"] for finding in built["findings"] if finding["severity"] == "error"]


def shown(parsed):
    console = Console(width=300)
    with console.capture() as captured:
        console.print(table(parsed))
    return captured.get()


@pytest.mark.parametrize("failure", [wrong, raised])
def test_thirty_failures_of_one_cause_are_told_once(failure):
    names = [f"kernel.k{n}.forward" for n in range(20)] + [f"job.j{n}" for n in range(10)]
    built = build([failure(name, f"Oops: off by {n}") for n, name in enumerate(names)])
    assert errors(built) == ["kernel.k0.forward failed on cpu (and 29 more): Oops: off by 0"]
    parsed = Report.parse(json.dumps(built))
    for output in (text.render(built), shown(parsed)):
        assert output.count("Oops") == 1
        assert len(output.splitlines()) <= 12
    assert matrix([parsed]).count("Oops") == 1
    assert len(parsed.failures) == 30


@pytest.mark.parametrize(
    ("results", "causes"),
    [
        ([raised("job.a", "TypeError: one"), raised("job.b", "ValueError: another")], 2),
        ([wrong("kernel.nf4.forward", "NaN"), raised("job.b", "ValueError: another")], 2),
        ([wrong("kernel.nf4.forward", "NaN", "cuda:0"), wrong("job.b", "the loss did not fall")], 2),
        ([wrong("kernel.library", "none"), raised("kernel.a", "OSError: a"), raised("kernel.b", "Oops")], 1),
        ([wrong("host.matmul", "off"), raised("import.peft", "ImportError: no")], 2),
        ([raised("import.a", "RuntimeError: Failed: no b"), raised("import.c", "ImportError: no b")], 1),
    ],
)
def test_which_failures_share_a_cause(results, causes):
    assert len(errors(build(results))) == causes


def explained(results):
    return explain_report(Report.parse(json.dumps(build(results))), load("cpu"), from_lock=False)


def test_what_doctor_understands_replaces_the_suites_finding():
    reason = "TypeError: Accelerator.__init__() got an unexpected keyword argument 'dispatch_batches'"
    parsed = explained([raised(f"job.j{n}", reason) for n in range(30)])
    (finding,) = (finding for finding in parsed.findings if finding.severity == "error")
    assert "accelerate 1.0 stopped taking" in finding.cause
    assert shown(parsed).count(reason) == 1
    assert "job.j0 on cpu (and 29 more)" in shown(parsed)


def test_only_a_script_is_the_users_code():
    def blamed(name):
        parsed = explained([raised(name, "IndexError: Target 30 is out of bounds.")])
        return {culprit for finding in parsed.findings for culprit in finding.blames}

    assert "user-code" in blamed("script.mine")
    assert "user-code" not in blamed("job.classifier")
