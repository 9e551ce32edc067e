"""Every check is seen to fail, and only for its own fault."""

import os

import pytest

from payload.injected import ON_ANY_DEVICE, ON_TWO_RANKS, assert_caught

pytestmark = pytest.mark.stack


@pytest.mark.parametrize("injection", [*ON_ANY_DEVICE, ON_TWO_RANKS], ids=lambda injection: injection.faults)
def test_the_right_checks_report_a_fault(suite, cpu_python, injection):
    done = suite.run(cpu_python, only=injection.runs, faults=injection.faults)
    assert_caught(done, injection)


def test_a_bad_host_is_blamed_instead_of_the_packages(suite, cpu_python):
    done = suite.run(cpu_python, only=["host.matmul", "kernel.nf4.forward"], faults="bad_host nan")
    assert set(done.failures) == {"host.matmul", "kernel.nf4.forward"}
    assert [finding["blames"] for finding in done.report["findings"]] == [["hardware"]]


def test_a_crash_or_a_hang_costs_one_check_and_one_import(suite, cpu_python, tmp_path):
    log = tmp_path / "workers"
    done = suite.run(
        cpu_python,
        "--timeout=10",
        only=["kernel.*.quantize", "optimizer.*"],
        faults="count_workers segfault hang",
        env={"WORKER_LOG": str(log)},
    )
    assert set(done.failures) == {"optimizer.adam-8bit", "optimizer.paged-adamw-8bit"}
    assert "Segmentation fault" in done.failures["optimizer.adam-8bit"]
    assert "hung" in done.failures["optimizer.paged-adamw-8bit"]
    assert all("optimizers.py" in done.check(name)["log"] for name in done.failures)
    assert done.check("optimizer.paged-adamw")["status"] == "passed"
    workers = log.read_text().split()
    assert len(workers) == 3
    assert not [pid for pid in workers if os.path.exists(f"/proc/{pid}")]


def test_a_dead_rank_does_not_leave_the_other_waiting(suite, cpu_python):
    done = suite.run(cpu_python, only=["devices.ddp"], faults="rank_dies")
    assert set(done.failures) == {"devices.ddp"}
    assert "hung" not in done.failures["devices.ddp"]
