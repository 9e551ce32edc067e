"""Debian packages that work only once their maintainer scripts have run."""

import platform
import shutil
import subprocess

import pytest

from envbuild.base.errors import EnvbuildError
from envbuild.image.native.changes import write_changes
from envbuild.image.native.scripts import Installed
from envbuild.oci.recipe import RecipeWriter
from envbuild.oci.tree import Tree
from envbuild.oci.writer import LayerWriter
from support.cli import envbuild, envbuild_json
from support.released import append, contents

CHECK = """set -e
echo "digraph{a->b}" | dot -Tpng | head -c 4 | tail -c 3
git config filter.lfs.required
getent passwd sshd >/dev/null
dpkg --audit
! ls /etc/ssh/*key* /etc/machine-id /var/lib/dbus/machine-id 2>/dev/null | grep .
"""


def test_they_work_with_no_key_baked_in_and_the_same_digest_twice(tiny, project, shared_cache, tmp_path):
    append(project / "profiles/tiny.toml", 'apt = ["graphviz", "git-lfs", "openssh-server", "dbus"]\n')
    digest = envbuild_json("build", "tiny")["image"]["digest"]
    assert envbuild("run", "tiny", "--", "sh", "-c", CHECK).stdout == "PNGtrue\n"

    (tmp_path / "cache").mkdir()
    subprocess.run(["cp", "-al", shared_cache / "files", tmp_path / "cache"], check=True)
    elsewhere = {"ENVBUILD_CACHE_DIR": tmp_path / "cache", "TZ": "Asia/Tokyo"}
    assert envbuild_json("build", "tiny", env=elsewhere, umask=0o077)["image"]["digest"] == digest
    shutil.rmtree(tmp_path / "cache")


def test_for_another_processor_they_are_refused(tiny, project):
    other = "avx2" if platform.machine() == "aarch64" else "arm64"
    append(project / "profiles/tiny.toml", f'apt = ["fontconfig-config"]\n[hardware]\ncpu = "{other}"\n')
    assert "once their scripts have run: fontconfig-config" in envbuild("build", "tiny", status=1).stderr


def layer_of(tmp_path, base, first, second):
    """The files of the layer, for two installs that leave these files of a base."""
    for name, files in (("base", base), ("first", first), ("second", second)):
        for path, text in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            if name != "base" and base.get(path) == text:
                shutil.copy2(tmp_path / "base" / path, tmp_path / name / path)
            else:
                (tmp_path / name / path).write_text(text)
    with (tmp_path / "recipe").open("wb") as file:
        writer = LayerWriter(RecipeWriter(file), Tree(tmp_path / "layer"))
        installs = (Installed(tmp_path / name, {}) for name in ("first", "second"))
        write_changes(tmp_path / "base", *installs, writer, None)
    return contents(tmp_path / "layer")


def test_only_what_both_installs_changed_alike_is_written(tmp_path):
    base = {"etc/same": "1", "etc/changed": "1", "etc/gone": "1"}
    both = {"etc/same": "1", "etc/changed": "22", "var/log/dpkg.log": "log"}
    first = both | {"etc/ssh/host_key": "a", "etc/gitconfig": "[f]\n\tb = 1\n\ta = 2\n\ta = 1\n"}
    second = both | {"etc/ssh/host_key": "b", "etc/gitconfig": "[f]\n\ta = 2\n\tb = 1\n\ta = 1\n"}
    git = b"[f]\n\ta = 2\n\ta = 1\n\tb = 1\n"
    wanted = {"etc/changed": b"22", "etc/.wh.gone": b"", "etc/gitconfig": git}
    assert layer_of(tmp_path, base, first, second) == wanted


@pytest.mark.parametrize("other", [{"etc/a.conf": "2"}, {"etc/b.conf": "1"}])
def test_a_file_that_matters_and_differs_is_refused(tmp_path, other):
    with pytest.raises(EnvbuildError, match=r"write /etc/a\.conf differently each time"):
        layer_of(tmp_path, {"etc/old": ""}, {"etc/a.conf": "1"}, other)
