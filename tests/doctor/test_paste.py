"""What is read from a paste, however it was mangled."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbuild.api.doctor import diagnose_text
from envbuild.base.errors import UsageError
from envbuild.doctor.text import condense

VERSIONS = {"peft": "0.14.0", "torch": "2.4.1+cu121"}
LISTS = {
    "freeze": "peft==0.14.0\ntorch==2.4.1+cu121",
    "list": "Package Version\n------- -------\npeft    0.14.0\ntorch   2.4.1+cu121",
    "list on one line": "I have Package Version ------- ------- peft 0.14.0 torch 2.4.1+cu121",
    "conda": "# Name Version Build Channel\npeft 0.14.0 pypi_0 pypi\npytorch 2.4.1 "
    "py3.11_cuda12.1_cudnn9 pytorch",
    "collect_env": "PyTorch version: 2.4.1\nCUDA used to build PyTorch: 12.1\n[pip3] peft==0.14.0",
    "transformers env": "- `peft` version: 0.14.0\n- PyTorch version (GPU?): 2.4.1+cu121 "
    "(True)\ntorch==2.4.1",
    "show": "Name: peft\nVersion: 0.14.0\n---\nName: torch\nVersion: 2.4.1+cu121",
    "table": "| peft | 0.14.0 |\n│ torch │ 2.4.1+cu121 │",
    "prose": "I am on PEFT 0.14.0 and PyTorch 2.4.1+cu121. The README says that it requires torch 2.6.0.",
    "command": "!pip install -q peft==0.14.0 'torch==2.4.1+cu121'",
    "pip's log": "pip install peft==0.13.0\nSuccessfully installed peft-0.14.0 torch-2.4.1+cu121",
    "uv's log": " + peft==0.14.0\n - peft==0.13.0\n + torch==2.4.1+cu121",
    "wheel": "peft==0.14.0\ntorch @ file:///w/torch-2.4.1%2Bcu121-cp311-cp311-linux_x86_64.whl",
}
REPORT = """\
transformers==4.44.0
Traceback (most recent call last):
  File "/v/site-packages/sentence_transformers/_loader.py", line 3, in <module>
    from transformers import some_name
ImportError: cannot import name 'some_name' from 'transformers'
"""
MANGLED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "curly": lambda text: text.replace("'", "\u2019").replace('"', "\u201c"),
    "escapes": lambda text: text.replace("_", "\\_"),
    "html": lambda text: text.replace("'", "&#39;").replace('"', "&quot;").replace("\n", "<br>"),
    "colour": lambda text: text.replace("Import", "\x1b[0;31mImport").replace("Error", "Error\x1b[0m"),
    "one line": lambda text: text.replace("\n", " "),
    "wrapped": lambda text: text.replace(" from 'tr", "\n from 'tr"),
    "quoted": lambda text: text.replace("\n", "\n> "),
    "ranks": lambda text: text.replace("\n", "\n[rank0]: "),
    "json": lambda text: text.replace("\n", "\\n").replace('"', '\\"'),
    "windows": lambda text: text.replace("/v/", "C:/v/").replace("/", "\\"),
    "ipython": lambda text: text.replace('"/v', "/v").replace('", line ', ":"),
    "rich": lambda text: text.replace('File "', "│ ").replace('", line 3,', ":3"),
}
SECRETS = [
    ("hf_{}", "aBcDeFgHiJkLmNoPqRsTuVwXyZ"),
    ("hf\\_{}", "aBcDeFgHiJkLmNoPqRsTuVwXyZ"),
    ("ghp_{}", "abcdefgh12345678"),
    ("https://me:{}@example.org/simple", "hunter2"),
    ("https://example.org/a?sig={}", "hunter2"),
    ("MY_SERVICE_TOKEN={}", "hunter2"),
    ('"password": "{}"', "two words"),
    ("Authorization: Bearer {}", "abc.def.ghi"),
    ("--api-key {}", "hunter2"),
    ("my {}", "Zq7RkPwXvNbLmTyHgFdSaJcEuOiQ"),
    ("wandb {}", "0123456789abcdef" * 2 + "01234567"),
]


@pytest.mark.parametrize("text", LISTS.values(), ids=LISTS)
def test_versions(text):
    assert diagnose_text(text).facts.packages == VERSIONS


@given(
    st.dictionaries(
        st.from_regex(r"x[a-z]{1,6}(-[a-z]{1,4})?", fullmatch=True),
        st.from_regex(r"[0-9]\.[1-9][0-9]?\.[0-9](rc1|\.post2|\+cpu)?", fullmatch=True),
        min_size=2,
    ),
    st.sampled_from(["{}=={}", "{}    {}", "{}  {}  pypi_0  pypi", "| {} | {} |"]),
)
def test_any_list_is_read_back(packages, row):
    assert diagnose_text("\n".join(row.format(*each) for each in packages.items())).facts.packages == packages


@pytest.mark.parametrize(
    ("text", "gpu", "count", "driver"),
    [
        ("| NVIDIA-SMI 535.1 |\n| 0 Tesla T4 Off | 0 |\n| 1 Tesla T4 Off | 0 |", "T4", 2, "535.1"),
        ("It ran on an A100.\nGPU 0: NVIDIA L4\nNvidia driver version: 550.54.15", "L4", 1, "550.54.15"),
        ("Kaggle, 2x T4", "T4", 2, None),
        ("my GPU is an RTX 4070 Ti", "RTX 4070", 1, None),
        ("NVIDIA Z9 with CUDA capability sm_130 is new", "sm_130", 1, None),
        ("GPU models and configuration: No CUDA", None, 0, None),
        ("GPU memory: 4090 MiB, on port 3080", None, None, None),
    ],
)
def test_machine(text, gpu, count, driver):
    facts = diagnose_text(text).facts
    assert (facts.gpu and facts.gpu.name, facts.gpu_count, facts.driver) == (gpu, count, driver)


@pytest.mark.parametrize("mangle", MANGLED.values(), ids=MANGLED)
def test_mangling_changes_nothing(mangle):
    found, clean = diagnose_text(mangle(REPORT)).findings[0], diagnose_text(REPORT).findings[0]
    assert (found.blames, found.cause) == (("transformers", "sentence-transformers"), clean.cause)


@pytest.mark.parametrize(("form", "secret"), SECRETS)
def test_secrets_stay_out(form, secret):
    result = diagnose_text(f"RuntimeError: CUDA out of memory {form.format(secret)} at step 3")
    assert "at step 3" in result.findings[0].evidence[0]
    assert secret not in str(result.to_json())


@given(
    st.lists(
        st.sampled_from([*REPORT.split(), *" ".join(LISTS.values()).split(), "\n"]) | st.text(max_size=9)
    )
)
def test_any_text_gets_findings_or_a_clear_refusal(words):
    try:
        findings = diagnose_text(" ".join(words)).findings
    except UsageError as error:
        assert error.fix
    else:
        assert all(finding.cause and finding.fix for finding in findings)


def test_long_names_are_no_secrets():
    name = "DebertaV2ForSequenceClassification"
    assert name in diagnose_text(f"AttributeError: '{name}' object has no attribute 'x'").findings[0].cause


@pytest.mark.parametrize("end", ["\n", " "])
def test_a_long_log_is_cut_but_keeps_its_middle(end):
    noise = "".join(f"step {step} loss 0.{step} on the GPU{end}" for step in range(60_000))
    log = f"{noise}\n{REPORT}{noise}"
    assert len(condense(io.StringIO(log))) < 350_000 < len(log) / 10
    assert diagnose_text(log).findings[0].cause == diagnose_text(REPORT).findings[0].cause
