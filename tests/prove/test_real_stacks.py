"""Small dependency files that resolve cleanly, and then do not import. Each goes from `init` to `make`."""

import pytest
from packaging.version import Version

import envbuild

pytestmark = pytest.mark.projects

# The file, what its user would write, and versions that the lock must stay below.
CASES = {
    "numpy-1": (
        "scikit-learn==1.2.2 wandb==0.15.3",
        "import sklearn.metrics, wandb",
        {"numpy": "2"},
    ),
    "pkg-resources": (
        "pytorch-lightning==1.9.0",
        "from pytorch_lightning import Trainer",
        {"setuptools": "82"},
    ),
    "new-trl": ("transformers==4.39.3 trl", "from trl import DPOTrainer, SFTTrainer", {}),
    "old-transformers": ("transformers<4.35 peft accelerate", "from peft import LoraConfig", {}),
    "submodule": ("xformers", "import xformers.ops", {}),
    "system-library": ("opencv-python", "import cv2", {}),
    "old-vllm": ("vllm==0.9.1", "from vllm import LLM", {"transformers": "4.54"}),
}


@pytest.mark.parametrize(("lines", "code", "below"), CASES.values(), ids=CASES)
def test_it_ends_built_and_imports(project, room_for_a_stack, lines, code, below):
    (project / "requirements.txt").write_text("\n".join(lines.split()))
    envbuild.init("mine", gpu="A100", source="requirements.txt")
    result = envbuild.make("mine")
    assert result.verdict != "failed", result.report.findings
    assert envbuild.run("mine", ["python", "-c", code], locked=True) == 0
    for name, ceiling in below.items():
        assert Version(result.packages[name]) < Version(ceiling)
    for name, _, pinned in (line.partition("==") for line in lines.split()):
        assert not pinned or result.packages[name] == pinned
