import pytest

from support.projects import init_from, left_out, named

pytestmark = pytest.mark.usefixtures("project")

INDEX = "--extra-index-url https://download.pytorch.org/whl"


@pytest.mark.parametrize(
    ("text", "options", "packages", "cuda"),
    [
        ("torch==2.10.0+cu128", {}, "torch==2.10.0", "12.8"),
        (
            "torch==2.4.1+cu121\ntorchvision==0.19.1+cu121\nxformers==0.0.28+cu121",
            {},
            "torch==2.4.1 torchvision==0.19.1 xformers==0.0.28",
            "12.1",
        ),
        (
            "torch==2.4.1+cu118\ntorchaudio==2.4.1+cu118",
            {},
            "torch==2.4.1+cu118 torchaudio==2.4.1+cu118",
            "11.8",
        ),
        (f"{INDEX}/cu126\ntorch", {}, "torch", "12.6"),
        (f"{INDEX}/cu126\ntorch==2.4.1+cu118", {}, "torch==2.4.1+cu118", "11.8"),
        ("-f https://example.org/pytorch-wheels/cu124/\ntorch", {}, "torch", "12.4"),
        ("-i https://example.invalid/some-plugin/whl/cu118/\ntriton>=3.4", {}, "triton>=3.4", None),
        ("-i https://example.invalid/whl/cu118\nplugin==1+cu118", {}, "plugin==1+cu118", None),
        ("torch==2.4.1+cpu", {"cpu": "avx2"}, "torch==2.4.1", None),
        (
            "https://download.pytorch.org/whl/cu121/torch-2.3.0%2Bcu121-cp311-cp311-linux_x86_64.whl",
            {},
            "torch==2.3.0",
            "12.1",
        ),
    ],
)
def test_cuda_is_read_only_from_what_says_so_about_torch(text, options, packages, cuda):
    profile = init_from({"r.txt": text}, **options)
    assert (named(profile), profile.hardware.cuda) == (packages.split(), cuda)


@pytest.mark.parametrize(
    ("text", "options", "cuda", "why"),
    [
        ("torch==2.4.1+cu118", {"cuda": "12.1"}, "12.1", "--cuda is 12.1"),
        ("torch==2.4.1+cu118", {"cpu": "avx2"}, None, "for a CPU"),
        ("torch==2.4.1+rocm6.1", {}, None, "for the A100"),
        (f"{INDEX}/cu118\ntorch", {"gpu": "B200"}, None, "has code for the B200"),
        (f"{INDEX}/cu118\ntorch>=2.9", {}, None, "no release of torch that the project allows"),
    ],
)
def test_a_build_that_cannot_be_had_is_listed(text, options, cuda, why):
    profile = init_from({"r.txt": text}, **options)
    assert profile.hardware.cuda == cuda
    assert "+" not in named(profile)[0]
    assert why in left_out(profile)


@pytest.mark.parametrize(("extras", "cuda"), [([], None), (["gpu"], "12.6")])
def test_an_index_that_is_bound_to_torch_in_an_extra(extras, cuda):
    toml = """
        project = {dependencies = ["torch"], optional-dependencies = {gpu = ["torch"], cpu = ["torch"]}}
        [tool.uv]
        sources.torch = [{index = "a", extra = "cpu"}, {index = "b", extra = "gpu"}]
        index = [
            {name = "a", url = "https://example.org/cpu", explicit = true},
            {name = "b", url = "https://example.org/cu126", explicit = true},
        ]
    """
    profile = init_from({"pyproject.toml": toml}, extras=extras)
    assert (named(profile), profile.hardware.cuda) == (["torch"], cuda)
