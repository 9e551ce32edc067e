import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt  # rich depends on it
from rich.console import Console

from envbuild.base.errors import EnvbuildError
from envbuild.reports import Finding, Report
from envbuild.reports.junit_xml import junit
from envbuild.reports.markdown import matrix
from envbuild.reports.model import by_severity
from envbuild.reports.terminal import table

AWKWARD = "a | b <img src=x> [red]*c*[/red] _d_ `e` &amp; ]]> [f](g) \\"


def check(name, status="passed", device="cpu", reason="", **more):
    return {"id": name, "status": status, "device": device, "reason": reason, **more}


def report(**changes):
    return {
        "format": 1,
        "profile": "t4-cu121",
        "verdict": "built",
        "summary": "Of the checks, 1 passed on the CPU.",
        "python": "3.11.2",
        "packages": {"torch": "2.4.1", "idna": "3.7"},
        "hardware": {"gpus": []},
        "guards": [{"id": "hub-kernel", "state": "applied", "fixes": "a download"}],
        "limits": [{"id": "job.resume", "cause": "No pickle.", "fix": "Save only the model."}],
        "checks": [
            check("kernel.nf4.forward", error=2e-3, tolerance=8e-3, seconds=0.5, case="bfloat16"),
            check("kernel.nf4.forward", "not-run", "cuda:0", "no GPU is visible"),
        ],
        "findings": [{"severity": "note", "blames": ["hardware"], "cause": "No T4.", "fix": "Find one."}],
    } | changes


def parse(**changes):
    return Report.parse(json.dumps(report(**changes)))


def failing(reason):
    return parse(
        profile=reason, verdict="failed", checks=[check("script.x", "failed", reason=reason, log=reason)]
    )


def shown(parsed):
    console = Console(width=200)
    with console.capture() as captured:
        console.print(table(parsed))
    return captured.get()


def test_a_report_survives_a_round_trip():
    assert parse().to_json() == report()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Segmentation fault",
        "[]",
        "null",
        "3",
        '"format"',
        "{}",
        '{"error": "no spec"}',
        b"\xff",
        "[" * 100_000,
    ]
    + [
        json.dumps(report(**change))
        for change in (
            {"format": 2},
            {"verdict": "fine"},
            {"summary": None},
            {"checks": ["x"]},
            {"checks": [check("a", "skipped")]},
            {"checks": [check("a", error="big")]},
            {"checks": [check("a", "failed")]},
            {"verdict": "verified"},
            {"verdict": "verified", "checks": []},
            {"packages": {"torch": 2}},
            {"findings": [{"severity": "note"}]},
        )
    ],
    ids=lambda text: str(len(text)),
)
def test_what_is_not_a_report_is_refused(text):
    with pytest.raises(EnvbuildError, match="smoke"):
        Report.parse(text)


def test_findings_sort_with_the_worst_first():
    findings = [Finding(severity, (), "", "") for severity in ("note", "warning", "error")]
    assert sorted(findings, key=by_severity) == findings[::-1]


def test_the_table_of_a_long_run_is_short():
    checks = [check(f"kernel.{n}", error=n * 1e-6, tolerance=1e-3) for n in range(300)]
    checks += [check(f"group{n}.a", "not-run", "cuda:0", "no GPU is visible") for n in range(300)]
    text = shown(parse(checks=checks))
    assert len(text.splitlines()) < 15
    for part in (
        "300 passed",
        "300 not-run",
        "3.0e-04 of 1.0e-03",
        "torch 2.4.1",
        "hub-kernel applied",
        "No pickle",
    ):
        assert part in text


def test_the_table_shows_text_as_it_is():
    assert AWKWARD in shown(failing(AWKWARD))
    assert "\x1b[2J" not in shown(failing("\x1b[2J"))


def test_junit_counts_what_did_not_run_as_skipped():
    root = ElementTree.fromstring(junit([parse(), failing("wrong")]))
    assert [root.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    cases = {case.get("classname"): [child.tag for child in case] for case in root.iter("testcase")}
    assert cases == {"t4-cu121.cpu": ["system-out"], "t4-cu121.cuda:0": ["skipped"], "wrong.cpu": ["failure"]}
    properties = {item.get("name"): item.get("value") for item in root[0].iter("property")}
    assert properties.items() >= {"verdict": "built", "torch": "2.4.1", "guard.hub-kernel": "applied"}.items()


def test_junit_holds_any_text():
    failure = ElementTree.fromstring(junit([failing(AWKWARD + "\x00\x1b\ud800")]).encode()).find(".//failure")
    assert failure.get("message") == failure.text == AWKWARD + "\ufffd" * 3


def test_the_matrix_has_a_column_for_each_profile():
    lines = matrix(
        [parse(), parse(profile="cpu", verdict="verified", checks=[check("host.copy")])]
    ).splitlines()
    assert lines[0] == "| Check | Device | t4-cu121 | cpu |"
    assert "| **Verdict** |  | **built** | **verified** |" in lines
    assert "| kernel.nf4.forward | cpu | passed (2.0e-03 of 8.0e-03) |  |" in lines
    assert "| kernel.nf4.forward | cuda:0 | not-run |  |" in lines
    assert "| host.copy | cpu |  | passed |" in lines


def test_the_matrix_shows_text_as_it_is():
    html = MarkdownIt("commonmark").enable("table").render(matrix([failing(AWKWARD + "\n# h")]))
    page = ElementTree.fromstring(f"<body>{html}</body>")
    assert [cell.text for cell in page.iter("th")] == ["Check", "Device", AWKWARD + " # h"]
    assert page.find(".//li").text == f"Failed: script.x on cpu: {AWKWARD} # h"
