import pytest

from envbuild.base.errors import UsageError
from support.projects import init_from, left_out, named

pytestmark = pytest.mark.usefixtures("project")


def test_only_pip():
    assert named(init_from({"environment.yml": "name: x\ndependencies:\n  - pip:\n    - peft"})) == ["peft"]


def test_an_environment():
    text = """
        channels: [pytorch, nvidia]
        dependencies:
          - python=3.10
          - pytorch::pytorch=2.1.2
          - pytorch-cuda=11.8
          - numpy=1.26
          - scipy >=1.10,<2
          - opencv=4.8.0
          - librosa
          - pandas=2.0
          - ffmpeg
          - libstdcxx-ng
          - pip
          - pip:
              - -r requirements.txt
              - pandas==2.2.0  # newer
    """
    profile = init_from({"environment.yml": text, "requirements.txt": "peft"})
    kept = "torch==2.1.2 numpy==1.26.* scipy<2,>=1.10 opencv-python==4.8.0.* librosa peft pandas==2.2.0"
    assert (named(profile), profile.python, profile.hardware.cuda) == (kept.split(), "3.10", "11.8")
    assert [each.what for each in profile.left_out] == ["ffmpeg, libstdcxx-ng (environment.yml)"]


def test_a_toolkit_says_nothing_of_the_torch_that_pip_installs():
    profile = init_from({"e.yaml": "dependencies: [cudatoolkit=11.8, pip: [torch]]"})
    assert profile.hardware.cuda is None
    assert "cudatoolkit" in left_out(profile)


def test_an_export():
    text = """
        # platform: linux-64
        _libgcc_mutex=0.1=main
        unheard-of=9e=h5eee18b_1
        python=3.9.18=h955ad1f_0
        pytorch=2.1.0=py3.9_cuda12.1_cudnn8.9.2_0
        typing_extensions=4.7.1=pyhd3eb1b0_0
        mkl_fft=1.3.8=py39h5eee18b_0
        lit=17.0.6=pypi_0
    """
    profile = init_from({"requirements.txt": text})
    assert named(profile) == ["torch==2.1.0", "typing-extensions==4.7.1", "lit==17.0.6"]
    assert (profile.python, profile.hardware.cuda) == ("3.10", "12.1")
    assert "Python 3.9" in profile.notes[0]
    assert "_libgcc_mutex, unheard-of" in left_out(profile)


def test_an_explicit_list():
    text = "@EXPLICIT\nhttps://example.org/linux-64/scikit-learn-1.3.0-py311h1_0.conda#0a"
    assert named(init_from({"spec.txt": text})) == ["scikit-learn==1.3.0"]


@pytest.mark.parametrize(
    ("text", "said"), [("on: push", "not a conda environment"), ("a:\n\tb", "e.yml:2: not valid")]
)
def test_other_yaml(text, said):
    with pytest.raises(UsageError, match=said):
        init_from({"e.yml": text})
