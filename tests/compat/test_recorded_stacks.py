"""The rules against what real stacks did, and the tool that runs those again."""

import platform
import sys

import pytest

from envbuild.compat import Rules, Target, find_gpu, judge, load_rules
from stacks import records
from stacks.__main__ import main
from stacks.compare import differences

RECORDS = [record for record in records.read() if len(record.pins) == len(record.requirements)]
RULES = load_rules()


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.id)
def test_every_failure_has_a_rule_and_nothing_that_works_is_refused(record):
    assert differences(record.pins, record.fails, RULES, "x86_64") == []


@pytest.mark.parametrize(
    "record", [r for r in RECORDS if r.id.startswith("works-")], ids=lambda record: record.id
)
def test_working_cuda_stacks_are_accepted_on_a_t4(record):
    target = Target(None if record.pins["torch"].endswith("+cpu") else find_gpu("T4"))
    assert [match.cause for match in judge(record.pins, target, RULES) if match.kind == "conflict"] == []


def test_a_rule_says_run_only_if_a_recorded_stack_shows_it():
    shown = {
        match.rule.id
        for record in RECORDS
        for match in judge(record.pins, Target(), RULES)
        if any(symptom in error for symptom in match.rule.symptoms for error in record.fails.values())
    }
    assert {rule.id for rule in RULES.rules if rule.established == "run"} - shown == set()


def test_differences_are_found_both_ways():
    broken = {"peft": "0.22.0", "transformers": "4.57.6"}
    failure = {"qlora": "RuntimeError: element 0 of tensors does not require grad"}
    assert differences(broken, failure, RULES) == []
    assert "did not show" in differences(broken, {}, RULES)[0]
    assert "no rule explains why qlora fails" in differences(broken, failure, Rules())[0]


def test_bad_calls(tmp_path, capsys):
    assert main(["works-torch2.4.2"]) == 2
    assert "Did you mean 'works-torch2.4.1'" in capsys.readouterr().err
    (tmp_path / "stacks.toml").write_text("[a]\npackages = 1\n")
    assert main(["--file", str(tmp_path / "stacks.toml")]) == 2
    assert "cannot be read as stacks" in capsys.readouterr().err


@pytest.mark.stack
def test_running_and_recording(tmp_path, capsys):
    torch = "torch==2.13.0+cpu" if platform.machine() == "x86_64" else "torch==2.10.0"
    path = tmp_path / "stacks.toml"
    path.write_text(
        f'[old]\ninstall = "{torch} bitsandbytes==0.48.2"\n\n'
        f'[absent]\ninstall = "{torch} bitsandbytes==0.0.7"\n'
    )
    assert main(["--file", str(path), "--record", "--uv-cache", "--python", sys.executable]) == 1
    assert "1 agrees, 0 differs, 1 not-run" in capsys.readouterr().out
    old, absent = records.read(path)
    assert (list(old.fails), absent.fails) == (["adam8bit"], {})
