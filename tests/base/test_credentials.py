"""All values here are made up."""

import pytest

from envbuild.base.credentials import is_credential
from envbuild.base.errors import redact

RANDOM = "MadeUp89abcdef0123456789abcdef0123456789"


@pytest.mark.parametrize(
    "line",
    [
        "PGPASSWORD=word",
        "MYSQL_PWD=word",
        "db_pass=word",
        "HF_TOKEN=abc",
        "WANDB_KEY=abc",
        "AWS_SECRET_ACCESS_KEY=/MadeUp89abcdef012345/abc",
        f"COMET_KEY={RANDOM}",
        f"HF_TOKEN_READ={RANDOM}",
        f"PAD_TOKEN=hf_{RANDOM}",
        f"A=sk-proj-{RANDOM}",
        f"A=--key github_pat_{RANDOM}",
        "A=AKIAMADEUPMADEUP1234",
        "A=postgres://me:word@db/x",
        "A=host=db password=secret1",
        f"A=Authorization: Bearer {RANDOM}",
        f"PIP_INDEX_URL=https://index.test/{RANDOM}/simple",
        f"NOTIFY=https://hooks.test/services/T1/{RANDOM}",
    ],
)
def test_credentials(line):
    assert is_credential(*line.split("=", 1))


@pytest.mark.parametrize(
    "line",
    [
        "PAD_TOKEN=<pad>",
        "EOS_TOKEN=</s>",
        "UNK_TOKEN=unk",
        "MY_TOKEN=[MASK]",
        "TOKENIZERS_PARALLELISM=false",
        "TOKENIZER=org/Llama2TokenizerFast32000",
        "MAX_NEW_TOKENS=512",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
        "HF_TOKEN_PATH=/run/secrets/hf",
        "GOOGLE_APPLICATION_CREDENTIALS=/run/secrets/google.json",
        "TEXT_KEY=prompt",
        "NUM_PASSES=3",
        f"MODEL_REVISION={'0123456789abcdef' * 2}01234567",
        "TASK=task-specific-fine-tuning-run-2",
        "MODEL=hf_internal_testing_tiny_llama",
        "HF_ENDPOINT=https://mirror.test/api/models",
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    ],
)
def test_other_values(line):
    assert not is_credential(*line.split("=", 1))


def test_an_error_shows_no_token_of_a_path():
    assert (
        redact(f"https://index.test/{RANDOM}/simple/a/ said no") == "https://index.test/.../simple/a/ said no"
    )
    plain = "https://index.test/simple/nvidia-cuda-runtime-cu12/ and https://index.test/simple/sentencetransformers/"
    assert redact(plain) == plain
