import io
import subprocess
import tarfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.compat.platforms import ARCHES
from envbuild.image.native import dpkg
from envbuild.image.native.configure import alternatives, lay_out
from envbuild.image.native.ldcache import encode
from envbuild.model.lock import Deb
from envbuild.oci import tar
from envbuild.oci.store import LayerStore

X86 = ARCHES["x86_64"]


def install(tmp_path, *members):
    control = b"Package: p\nVersion: 1\nArchitecture: all\n"
    parts = {
        "debian-binary": b"2.0\n",
        "control.tar": b"".join(tar.member(tar.Entry("control", size=len(control)), [control])) + tar.END,
        "data.tar": b"".join(tar.header(tar.Entry(path, kind, 0o755, 0, to)) for path, kind, to in members)
        + tar.END,
    }
    package = tmp_path / "p.deb"
    package.write_bytes(
        b"!<arch>\n"
        + b"".join(f"{n:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(d):<10}`\n".encode() + d for n, d in parts.items())
    )

    def fill(writer):
        system = dpkg.System(writer, None, None)
        lay_out(system, X86)
        system.install(
            Deb("p", "1", "debian", "pool/p.deb", 0, "", ""), package, dpkg.decompress(package, tmp_path)
        )

    with Cache(tmp_path / "cache") as cache:
        store = LayerStore(cache)
        blob = b"".join(store.blob(store.make("key", "test", fill, unpack=True)))
    with tarfile.open(fileobj=io.BytesIO(blob)) as archive:
        return {member.name: member.type for member in archive}


def test_links_are_followed_inside_the_image(tmp_path):
    found = install(
        tmp_path,
        ("bin", tar.DIRECTORY, ""),
        ("bin/tool", tar.FILE, ""),
        ("bin/same", tar.HARDLINK, "bin/tool"),
        ("away", tar.SYMLINK, str(tmp_path)),
        ("away/planted", tar.FILE, ""),
    )
    assert (found["bin"], found["usr/bin/tool"], found["usr/bin/same"]) == (
        tar.SYMLINK,
        tar.FILE,
        tar.HARDLINK,
    )
    assert f"{tmp_path}/planted"[1:] in found
    assert not (tmp_path / "planted").exists()


@pytest.mark.parametrize(
    "members",
    [
        [("../x", tar.FILE, "")],
        [("/etc/x", tar.FILE, "")],
        [("up", tar.SYMLINK, "../.."), ("up/x", tar.FILE, "")],
        [("loop", tar.SYMLINK, "loop"), ("loop/x", tar.FILE, "")],
        [("x", tar.HARDLINK, "../../etc/passwd")],
    ],
)
def test_a_package_that_leaves_its_root_is_refused(tmp_path, members):
    with pytest.raises(EnvbuildError, match=r"p\.deb is refused"):
        install(tmp_path, *members)


def test_alternatives_are_read_only_where_they_are_spelled_out():
    script = """
# update-alternatives --install /usr/bin/no no /usr/bin/never 1
update-alternatives --quiet \\
    --install /usr/bin/cc cc /usr/bin/gcc 20 \\
    --slave /usr/bin/c89 c89 "/usr/bin/c89-gcc" --slave /usr/bin/$x x /y; echo done
update-alternatives --install /usr/bin/$name $name /usr/bin/vim 30
update-alternatives --install /usr/bin/pager pager /bin/more $priority
"""
    links = [("/usr/bin/cc", "cc", "/usr/bin/gcc"), ("/usr/bin/c89", "c89", "/usr/bin/c89-gcc")]
    assert list(alternatives(script, X86)) == [(20, links)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(
    st.sets(st.from_regex(r"lib[a-c1-9_-]{1,4}\.so(\.[1-9][0-9]?)?", fullmatch=True), min_size=1, max_size=20)
)
def test_ldconfig_reads_the_cache(tmp_path, names):
    (tmp_path / "cache").write_bytes(encode({name: f"/lib/{name}" for name in names}, X86.ld_cache_flags))
    listing = subprocess.check_output(["/sbin/ldconfig", "-p", "-C", tmp_path / "cache"], text=True)
    assert {line.strip() for line in listing.splitlines()[1:]} == {
        f"{n} (libc6,x86-64) => /lib/{n}" for n in names
    }
