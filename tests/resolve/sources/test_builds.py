"""What a build gets, and when it runs again."""

import re
from pathlib import Path

from envbuild.resolve.project_metadata import project_metadata
from support.cli import envbuild
from support.sources import locked, pack_sdist, package, write_files, write_profile
from support.wheels import make_wheel

FAKE_TORCH = ("2.9.7", "2.10.7")
"""Versions that only the tests' own folder has."""


def python(code):
    return envbuild("run", "tiny", "--", "python", "-c", code).stdout


def test_a_build_has_the_locked_torch_and_runs_again_when_that_moves(tiny, project):
    for version in FAKE_TORCH:
        make_wheel(tiny, "torch", f"{version}+cpu")
    record = "import torch\nopen('tiny_ext.py', 'w').write(f'print({torch.VERSION!r})')"
    pack_sdist(tiny, "tiny-ext", "1.0", package("tiny-ext", before=record), requires=["torch"])
    for version in FAKE_TORCH:
        write_profile(project, "tiny-ext", f"torch=={version}+cpu")
        assert python("import tiny_ext") == f"{version}+cpu\n"
    write_profile(project, "tiny-ext", f"torch=={FAKE_TORCH[0]}+cpu")
    assert "Building a wheel" not in envbuild("lock", "tiny").stderr


def test_a_build_gets_what_its_failures_call_for_and_the_image_does_not(tiny, project):
    before = (
        "import os, subprocess, shutil\n"
        "def check():\n    import pkg_resources\n"
        "check()\n"
        "assert shutil.which('nvcc') is None\n"
        "subprocess.run(['make', '--version'], check=True)\n"
        "import tiny_helper\n"
        "open('tiny_old.py', 'w').write(f'print({os.environ[\"WORD\"]!r}, {tiny_helper.VERSION!r})')"
    )
    for version in ("1.0", "2.0"):
        make_wheel(tiny, "tiny-helper", version)
    pack_sdist(tiny, "tiny-old", "1.0", package("tiny-old", before=before), requires=["tiny-tool"])
    recipe = '[builds.Tiny_Old]\nrequires = ["tiny-helper"]\nenv = { WORD = "hello" }'
    write_profile(project, "tiny-old", more=f'constraints = ["tiny-helper<2"]\n{recipe}')
    assert python("import shutil, tiny_old; print(shutil.which('make'))") == "hello 1.0\nNone\n"
    assert locked(project).packages.keys() == {"pip", "tiny-old", "tiny-tool"}
    assert re.search(r"tiny-helper==1\.0 .*make=", locked(project).origins[0].tools)


def test_a_failed_build_names_the_tool_that_debian_lacks_and_its_log(tiny, project):
    before = "import subprocess\nprint('the first line' + '\\n.' * 50)\n"
    before += "subprocess.run(['m4', '--version'])\nsubprocess.run(['frobnicate'])"
    pack_sdist(tiny, "tiny-odd", "1.0", package("tiny-odd", before=before))
    write_profile(project, "tiny-odd")
    said = envbuild("lock", "tiny", status=1).stderr
    assert "also needs m4" in said
    assert "The build lacks frobnicate." in said and "[builds.tiny-odd]" in said
    assert "the first line" in Path(re.search(r"Its log, (\S+), ends", said)[1]).read_text()


def test_a_cuda_extension_is_refused_before_torch_is_fetched(tiny, project):
    setup = "from torch.utils.cpp_extension import CUDAExtension\nmodules = [CUDAExtension('a', ['a.cu'])]"
    write_files(project / "kernels", package("tiny-cuda", before=setup))
    write_profile(project, "tiny-cuda @ ../kernels", more='[hardware]\ngpu = "A100"')
    said = envbuild("lock", "tiny", status=1).stderr
    assert "CUDA extension with no prebuilt wheel" in said and '"tiny-cuda @ URL"' in said
    assert "Downloading" not in said


def test_a_projects_setup_py_is_asked_in_the_sandbox(tiny, project, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "1")
    before = "import os\nassert os.path.exists('/etc/envbuild') and 'HOST_SECRET' not in os.environ"
    settings = {"install_requires": ["a @ git+file:///a"], "extras_require": {"More": ["b<2"]}}
    write_files(project, package("My_Project", before=before, python_requires=">=3.10", **settings))
    found = project_metadata(project)
    assert (found.name, found.requires_python, found.provides_extra) == ("my-project", ">=3.10", ("more",))
    assert [line.replace(" ", "") for line in found.requires_dist] == ["a@git+file:///a", 'b<2;extra=="more"']
