"""The rules by themselves: their data, users' own, and their verdicts around each boundary."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from envbuild.base.errors import UsageError
from envbuild.compat import Rules, Target, find_gpu, judge, load_rules
from envbuild.compat.checks import CHECKS
from envbuild.compat.ranges import complement
from envbuild.payload import guards

RULES = load_rules()
OWN = {"id": "mine", "when": {"Some_Lib": ">=2"}, "cause": "It breaks."}


def verdicts(versions, card=None, rules=RULES, **target):
    packages = dict(word.split("=") for word in versions.split())
    return {m.rule.id: m.kind for m in judge(packages, Target(card and find_gpu(card), **target), rules)}


def conflicts(*arguments, **keywords):
    return {rule for rule, kind in verdicts(*arguments, **keywords).items() if kind == "conflict"}


def test_every_rule_is_sourced_and_documented():
    manual = (Path(__file__).parents[2] / "docs/rules.md").read_text()
    assert {rule.id for rule in RULES.rules if not rule.when} == set(CHECKS)
    assert len({rule.id for rule in RULES.rules}) == len(RULES.rules)
    for rule in RULES.rules:
        assert rule.fix and rule.source != "the profile", rule.id
        assert re.search(rf"\| `{rule.id}` \| {rule.kind} \| {rule.established} \|", manual), rule.id


def test_guarded_rules_are_the_guards():
    assert {r.id for r in RULES.rules if r.kind == "guarded"} == {g["id"] for g in guards.status()}


def test_hardware_queries_do_not_load_the_solver():
    query = "c.check_hardware(c.find_gpu('T4'), '12.1', None)"
    code = f"import sys, envbuild.compat as c; {query}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "envbuild.compat.builds" in modules
    assert not {"packaging", "envbuild.compat.search"} & set(modules)


@pytest.mark.parametrize(
    ("rule", "card", "bad", "good"),
    [
        ("peft-silent-lora", None, "peft=0.22.1 transformers=4.55.0", "peft=0.21.1 transformers=4.55.0"),
        ("peft-silent-lora", None, "peft=0.30 transformers=4.99", "peft=0.22.0 transformers=5.0.0rc1"),
        ("transformers-disables-torch", None, "transformers=6.0 torch=2.5.1", "transformers=6.0 torch=2.6.0"),
        (
            "transformers-disables-torch",
            None,
            "transformers=5.2.0 torch=2.3.0",
            "transformers=5.0.0 torch=2.3.0",
        ),
        (
            "transformers-set-submodule",
            None,
            "transformers=5.3.0.dev0 torch=2.4.0+cu121 bitsandbytes=0.50.1",
            "transformers=5.3.0 torch=2.4.0",
        ),
        (
            "bitsandbytes-triton-ops",
            "T4",
            "bitsandbytes=0.44.1 triton=3.9.0",
            "bitsandbytes=0.44.1 triton=3.1.0",
        ),
        ("bitsandbytes-library", "T4", "bitsandbytes=0.45.2 torch=2.8.0", "bitsandbytes=0.45.3 torch=2.8.0"),
        ("bitsandbytes-library", "T4", "bitsandbytes=0.47.0 torch=2.11.0", "bitsandbytes=0.48 torch=2.11.0"),
        (
            "bitsandbytes-library",
            "T4",
            "bitsandbytes=0.49.2 torch=2.15.0",
            "bitsandbytes=0.49.2 torch=2.15.0+cu130",
        ),
        (
            "bitsandbytes-library",
            "T4",
            "bitsandbytes=0.49.2 torch=2.16.0",
            "bitsandbytes=0.50.0 torch=2.16.0",
        ),
        (
            "bitsandbytes-library",
            "V100",
            "bitsandbytes=0.46.1 torch=2.8.0",
            "bitsandbytes=0.47.0 torch=2.8.0",
        ),
        (
            "bitsandbytes-library",
            "H100",
            "bitsandbytes=0.45.0 torch=2.4.1+cu118",
            "bitsandbytes=0.45.1 torch=2.4.1+cu118",
        ),
        (
            "bitsandbytes-library",
            "GTX 980",
            "bitsandbytes=0.48.0 torch=2.7.1",
            "bitsandbytes=0.47.0 torch=2.7.1",
        ),
        ("torch-gpu-code", "P100", "torch=2.10.0", "torch=2.10.0+cu126"),
        ("torch-gpu-code", "V100", "torch=2.11.0+cu128", "torch=2.10.0+cu128"),
        ("torch-gpu-code", "RTX 5090", "torch=2.7.1", "torch=2.7.1+cu128"),
        ("torch-gpu-code", "T4", "torch=2.13.0+cpu", "torch=2.13.0a0+git1234"),
        ("torch-gpu-code", "V100", "torch=2.19.0 cuda-toolkit=13.5.1", "torch=2.19.0+cu126"),
        ("torch-numpy2", None, "torch=2.2.1 numpy=2.0.0", "torch=2.3.0 numpy=2.0.0"),
        ("companion-version", None, "torch=2.6.0 torchvision=0.20.1", "torch=2.16.0 torchvision=0.29.2"),
        (
            "companion-version",
            None,
            "torch=2.1.0 intel_extension_for_pytorch=2.2.0",
            "torch=2.2.2 intel_extension_for_pytorch=2.2.0",
        ),
        (
            "companion-build",
            None,
            "torch=2.2.1+cpu torchvision=0.17.1",
            "torch=2.2.1+cpu torchvision=0.17.1+cpu",
        ),
        (
            "companion-build",
            None,
            "torch=2.6.0+cu118 torchvision=0.21.0",
            "torch=2.6.0+cu126 torchvision=0.21.0",
        ),
        ("companion-build", None, "torch=2.16.0 torchaudio=2.11.0", "torch=2.16.0 torchaudio=2.11.1"),
        (
            "nvidia-two-majors",
            None,
            "nvidia-nccl-cu11=2.14.3 nvidia-nccl-cu12=2.27.3",
            "nvidia-cublas-cu11=11.1 nvidia-cublas-cu12=12.1",
        ),
    ],
)
def test_boundaries(rule, card, bad, good):
    assert rule in conflicts(bad, card)
    assert rule not in conflicts(good, card)


def test_the_target_matters():
    old = "bitsandbytes=0.45.5 torch=2.7.1"
    assert verdicts(old)["bitsandbytes-needs-gpu"] == "limit"
    assert "bitsandbytes-needs-gpu" not in verdicts(old, "T4")
    needs_a_driver = "bitsandbytes=0.45.1 triton=3.2.0"
    assert verdicts(needs_a_driver)["bitsandbytes-triton-driver"] == "conflict"
    assert verdicts(needs_a_driver, "T4")["bitsandbytes-triton-driver"] == "limit"
    assert conflicts(old, "T4", glibc="2.31") == {"bitsandbytes-library"}
    assert conflicts("torch=2.11.0", "T4", driver="570") == {"torch-driver"}
    assert conflicts("torch=2.11.0", "T4", driver="580.82.07") == set()
    assert conflicts("torch=2.9.1", "GH200", arch="aarch64") == {"torch-gpu-code"}
    assert "int8-before-turing" in verdicts(old, "P100").keys() - verdicts(old, "T4").keys()


def test_what_is_newer_than_the_tables_is_not_refused():
    assert conflicts("torch=3.0.0 cuda-toolkit=14.0.0 bitsandbytes=0.60.0", "H100") == set()
    assert conflicts("torch=2.16.0 bitsandbytes=0.51.0", "sm_140") == set()
    assert conflicts("torch=unknown transformers=5.27.1", "T4") == set()


def test_own_rules_and_waivers():
    on_two = {**OWN, "on": {"count": ">=2", "cuda": "==12.*", "device": "gpu"}}
    assert conflicts("some-lib=2 torch=2.10.0", "T4", load_rules([on_two]), count=2) == {"mine"}
    assert conflicts("some-lib=2 torch=2.10.0", "T4", load_rules([on_two]), count=1) == set()
    assert verdicts("some.lib=2", rules=load_rules([OWN], {"mine": "Tested.", "audit.files": "Ok."})) == {
        "mine": "waived"
    }
    assert verdicts("torch=2.4.1", "RTX 5090", Rules()) == {}


@pytest.mark.parametrize(
    ("rule", "waived", "message"),
    [
        ({**OWN, "whem": {}}, {}, "Did you mean 'when'"),
        ({**OWN, "when": {"a": "2.0"}}, {}, "not a version range"),
        ({**OWN, "when": {"a": 2}}, {}, "not a version range"),
        ({**OWN, "when": {"a>=2": "*"}}, {}, "not a package name"),
        ({**OWN, "when": []}, {}, "must name packages"),
        ({**OWN, "when": "a"}, {}, "wrong type"),
        ({**OWN, "kind": "limits"}, {}, "Did you mean 'limit'"),
        ({**OWN, "on": {"device": "tpu"}}, {}, "unknown device"),
        ({**OWN, "on": {"pyton": "<3"}}, {}, "Did you mean 'python'"),
        ({**OWN, "id": "torch-numpy2"}, {}, "Two rules"),
        ({"id": "mine", "cause": "x"}, {}, "has no `when`"),
        ("mine", {}, "must be a table"),
        (OWN, {"peft-silent-lor": "x"}, "Did you mean 'peft-silent-lora'"),
        (OWN, {"mine": " "}, "no reason"),
        (OWN, {"mine": True}, "no reason"),
    ],
)
def test_bad_rules(rule, waived, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load_rules([rule], waived)


VERSIONS = st.lists(st.integers(0, 3), min_size=2, max_size=3).map(lambda parts: ".".join(map(str, parts)))
CLAUSES = st.builds(
    str.format,
    st.sampled_from([">={}", ">{}", "<={}", "<{}", "=={}", "!={}", "~={}", "=={}.*", "!={}.*"]),
    VERSIONS,
)


@given(st.lists(CLAUSES, max_size=3), VERSIONS)
def test_range_arithmetic(clauses, version):
    span = SpecifierSet(",".join(clauses))
    assert (version in span) != any(version in part for part in complement(span))
    assert not span.is_unsatisfiable() or version not in span
    assert all((span & part).is_unsatisfiable() for part in complement(span))
