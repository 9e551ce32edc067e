import pytest

from envbuild.audit import audit
from envbuild.audit.rootfs import RootFs
from envbuild.base.errors import EnvbuildError
from envbuild.compat import Target


def test_a_folder_that_is_no_image(tmp_path):
    with pytest.raises(EnvbuildError, match="has no opt/venv"):
        audit(tmp_path, Target())


def test_the_name_of_site_packages_is_no_pattern(tmp_path):
    info = tmp_path / "env[1]/pkg-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "RECORD").write_text("pkg/liba.so.1,sha256=a,1\npkg/a.py,sha256=b,1\n")
    fs = RootFs(tmp_path, "env[1]")
    assert fs.in_site(["pkg/*"]) == ["env[1]/pkg/liba.so.1"]
    assert fs.owner("env[1]/pkg/liba.so.1") == "pkg"
