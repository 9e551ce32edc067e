import shutil
import tomllib
from pathlib import Path

from packaging.pylock import Pylock

from support.cli import envbuild, envbuild_json


def test_an_export_is_standard_installs_and_holds_no_login(small, server, make_platform):
    for wheel in (*small.glob("wheels/*.whl"), *small.glob("bundle/wheels/pip-*.whl")):
        shutil.copy(wheel, server.folder)
    server.login = "user:s3cret"
    index = {"UV_DEFAULT_INDEX": server.url.replace("://", "://user:s3cret@") + "/simple"}
    env = index | {"UV_FIND_LINKS": small / "profiles"}
    assert envbuild_json("export", "small", env=env)["packages"]["tool"] == "1.0+cpu"
    text = Path("pylock.toml").read_text()
    assert "s3cret" not in text and server.url in text
    assert [package.name for package in Pylock.from_dict(tomllib.loads(text)).packages] == ["pip", "tool"]
    server.login = None
    platform = make_platform(python="3.11")
    platform.uv("pip", "install", "--python", platform.python, "-r", "pylock.toml")
    assert platform.says("import tool; tool.main()") == "hello"


def test_a_wheel_on_no_index_travels_with_the_export(small, wheels, make_platform):
    envbuild("export", "small", "-o", "out/pylock.small.toml")
    platform = make_platform(python="3.11")
    platform.uv("pip", "install", "--python", platform.python, "-r", "out/pylock.small.toml")
    assert platform.says("import tool; tool.main()") == "hello"


def test_an_export_replaces_no_other_tools_lock(small):
    Path("pylock.toml").write_text("mine")
    envbuild("export", "small", status=2)
    assert Path("pylock.toml").read_text() == "mine"
    assert "pylock.NAME.toml" in envbuild("export", "small", "-o", "lock.toml", status=2).stderr


def test_a_wheel_whose_address_holds_a_token_travels_with_the_export(small, server):
    private = server.folder / "MadeUpTok789abcdEFGH"
    private.mkdir()
    wheels = [*small.glob("wheels/*.whl"), *small.glob("bundle/wheels/pip-*.whl")]
    links = "".join(f'<a href="{Path(shutil.copy(wheel, private)).name}"></a>' for wheel in wheels)
    (private / "links.html").write_text(links)
    env = {"UV_FIND_LINKS": f"{server.url}/{private.name}/links.html", "PIP_NO_INDEX": "1"}
    envbuild("export", "small", env=env)
    assert "MadeUpTok" not in Path("pylock.toml").read_text()
    assert {path.name for path in wheels} <= {path.name for path in Path("wheels").iterdir()}
