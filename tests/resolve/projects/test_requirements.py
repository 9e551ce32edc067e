import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from envbuild.base.errors import UsageError
from envbuild.resolve.projects.lines import read_line
from support.projects import init_from, left_out, named, write
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("project")

OWN = """
    [project]
    name = "own"
    dependencies = ["peft"]
    optional-dependencies = {train = ["trl"], docs = ["sphinx"]}
"""
FREEZE = """
    certifi @ file:///croot/certifi_1690232220950/work/certifi
    idna==3.7
    mkl-fft==1.3.8
    nvidia-cublas-cu12==12.1.3.1
    nvidia-ml-py==12.560.30
    packaging @ file:///home/conda/x/packaging-24.1-py3-none-any.whl
    peft==0.12.0
    private @ file:///home/me/private
    torch==2.4.1+cu121
    triton==3.0.0
    urllib3==2.2.2
"""


@pytest.mark.parametrize(
    "text",
    [
        "transformers>=4.31,<4.35\ngradio>=3.38,<4\npeft>=0.7\naccelerate>=0.21\ndatasets>=2.14.3",
        "xformers",
        "transformers<4.35\npeft\naccelerate",
        "deepspeed",
        "pytorch-lightning==1.9.0",
        "transformers==4.39.3\ntrl",
        "vllm==0.9.1",
        "scikit-learn==1.2.2\nwandb==0.15.3",
        "torch\nflash-attn",
        "torch==2.0.0\nnumpy<2\nbitsandbytes==0.41.1\nscipy\ntransformers==4.34.0\npeft==0.5.0",
    ],
)
def test_a_plain_list_is_kept_whole(text):
    profile = init_from({"r.txt": text})
    assert list(map(Requirement, named(profile))) == list(map(Requirement, text.split()))
    assert {"torch", "bitsandbytes"} <= {Requirement(line).name for line in profile.packages}
    assert (profile.python, profile.hardware.cuda, profile.left_out) == ("3.11", None, ())


def test_constraints_add_no_package():
    files = {
        "r.txt": "-c sub/c.txt\npeft",
        "sub/c.txt": "numpy<2\n-r more.txt",
        "sub/more.txt": "ray[tune]<3",
    }
    profile = init_from(files)
    assert (named(profile), profile.constraints) == (["peft"], ("numpy<2", "ray<3"))


def test_options_are_listed():
    profile = init_from(
        {"r.txt": "--pre\nflash-attn --no-build-isolation\nsix==1.16.0 \\\n --hash=sha256:00"}
    )
    assert named(profile) == ["flash-attn", "six==1.16.0"]
    whats = [each.what for each in profile.left_out]
    assert whats == ["the option --pre (r.txt:1)", "the option --no-build-isolation (r.txt:2)", "the hashes"]


@pytest.mark.parametrize("file", ["requirements.txt", "requirements/dev.txt"])
def test_the_project_itself_brings_its_dependencies(file):
    profile = init_from({file: "-e .[train]\nsix", "pyproject.toml": OWN, "own/__init__.py": ""})
    assert named(profile) == ["peft", "trl", "six"]
    assert "not installed" in left_out(profile)
    assert re.findall(r"--extra \w+", left_out(profile)) == ["--extra docs"]
    assert [path.resolve() for path in profile.own_code] == [Path.cwd()]


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("git+https://example.org/hf/peft.git", "peft @ git+https://example.org/hf/peft.git"),
        ("-e git+https://example.org/a/b@v1#egg=C_d[x]", "c-d[x] @ git+https://example.org/a/b@v1"),
        (
            "git+https://example.org/a/b.git@dev/x#egg=c&subdirectory=d/e",
            "c @ git+https://example.org/a/b.git@dev/x#subdirectory=d/e",
        ),
        ("git+git@example.org:a/b.git@v1", "b @ git+ssh://git@example.org/a/b.git@v1"),
        ("https://example.org/a/Big-1.0.tar.gz", "big @ https://example.org/a/Big-1.0.tar.gz"),
        ("https://example.org/a/b/archive/main.zip", "b @ https://example.org/a/b/archive/main.zip"),
        ("https://example.org/a_b-1-py3-none-any.whl", "a-b @ https://example.org/a_b-1-py3-none-any.whl"),
        ("-e ./vendor/lib[train]", "own[train] @ ../vendor/lib"),
        ("own @ file:///${PROJECT_ROOT}/vendor/lib", "own @ ../vendor/lib"),
    ],
)
def test_an_address_is_kept_with_a_name(line, kept):
    profile = init_from({"r.txt": line, "vendor/lib/pyproject.toml": OWN})
    assert (named(profile), profile.left_out) == ([kept], ())


def test_lines_for_other_platforms_do_not_get_in_the_way():
    wheel = "https://example.org/fast-1.0-cp311-cp311"
    profile = init_from(
        {
            "r.txt": f"""
                {wheel}-win_amd64.whl; platform_system == "Windows"
                {wheel}-linux_x86_64.whl; platform_system == "Linux"
                https://example.org/other-1.0-cp311-cp311-win_amd64.whl
                torch==2.1.0+cu118; sys_platform == "win32"
                async-timeout; python_full_version < "3.11.3"
            """
        }
    )
    assert named(profile) == [
        f'fast @ {wheel}-linux_x86_64.whl ; platform_system == "Linux"',
        'async-timeout ; python_full_version < "3.11.3"',
    ]
    assert [each.what for each in profile.left_out] == ["torch", "other (r.txt:3)"]
    assert profile.hardware.cuda is None


def test_a_local_wheel_is_found_from_the_profile(project):
    make_wheel(project / "my wheels", "own")
    profile = init_from({"r.txt": "./my wheels/own-1.0-py3-none-any.whl[x] ; os_name == 'posix'\n./gone"})
    assert 'own[x]==1.0; os_name == "posix"' in profile.packages
    assert "gone is not on this machine" in left_out(profile)


def test_only_a_version_is_taken_from_a_variable(monkeypatch):
    monkeypatch.setenv("PEFT", "0.12.0")
    monkeypatch.setenv("OTHER", "hunter2")
    profile = init_from({"r.txt": "peft==${PEFT}\n${OTHER}"})
    assert named(profile) == ["peft==0.12.0"]
    assert "OTHER" in left_out(profile)


@pytest.mark.parametrize(("hardware", "cuda"), [({"gpu": "T4"}, "12.1"), ({"cpu": "avx2"}, None)])
def test_a_freeze_from_conda(hardware, cuda):
    profile = init_from({"r.txt": FREEZE}, **hardware)
    kept = (
        "certifi idna==3.7 nvidia-ml-py==12.560.30 packaging==24.1 peft==0.12.0 torch==2.4.1 urllib3==2.2.2"
    )
    assert (named(profile), profile.hardware.cuda, profile.constraints) == (kept.split(), cuda, ())
    for name in ("mkl-fft", "nvidia-cublas-cu12", "triton", "private"):
        assert name in left_out(profile)


def test_a_freeze_only_limits_the_list_that_it_was_made_from():
    profile = init_from({"r.txt": "peft\ntorch", "freeze.txt": FREEZE}, ["r.txt", "freeze.txt"])
    assert (named(profile), profile.hardware.cuda) == (["peft", "torch"], "12.1")
    assert {"peft==0.12.0", "torch==2.4.1", "idna==3.7", "packaging==24.1"} <= set(profile.constraints)
    profile = init_from({"r.txt": "wandb"}, ["r.txt", "freeze.txt"])
    assert {"wandb", "peft==0.12.0"} <= set(named(profile))


def test_a_compiled_file_says_which_pins_are_direct():
    text = """
        # This file is autogenerated by pip-compile with Python 3.12
        numpy==1.26.4 \\
            --hash=sha256:00
            # via
            #   -c limits.txt
            #   peft
        peft==0.12.0
            # via -r requirements.in
        tqdm==4.66.0  # via peft, own (pyproject.toml)
    """
    profile = init_from({"r.txt": text})
    assert named(profile) == ["peft==0.12.0", "tqdm==4.66.0"]
    assert (profile.constraints, profile.python) == (("numpy==1.26.4",), "3.12")


@pytest.mark.parametrize(
    ("text", "python"),
    [
        ('peft==0.12.0 ; python_version >= "3.10" and python_version < "3.11"', "3.10"),
        ("https://example.org/fast-1.0-cp310-cp310-linux_x86_64.whl", "3.10"),
    ],
)
def test_the_python_that_the_lines_were_made_for(text, python):
    assert init_from({"r.txt": text}).python == python


def test_files_that_include_too_many():
    write({f"{number}.txt": f"-r {number + 1}.txt" for number in range(70)})
    with pytest.raises(UsageError, match="more than 64 files"):
        init_from({}, "0.txt")


PIECES = [
    "a",
    "B_c",
    "[x]",
    "==1",
    ">=2+cu1",
    " @ ",
    "git+",
    "https://",
    "h.io",
    "/",
    ".whl",
    "#egg=",
    ";",
    "[",
    ":",
]


@given(
    st.lists(st.sampled_from([*PIECES, " ", "os_name=='posix'", "./", "~", "file:", "\0"]), min_size=1).map(
        "".join
    )
)
def test_a_line_is_refused_or_reads_back_the_same(text):
    try:
        found = read_line(text, Path("/"), "here")
    except UsageError as error:
        assert error.cause.startswith("here: ")
    else:
        assert found.has_address or read_line(str(found), Path("/"), "here").versions == found.versions
