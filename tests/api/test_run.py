"""The real base with a small wheel on top, in both runners."""

import json
import os
import pty
import subprocess

import pytest

from support.cli import COMMAND, envbuild, envbuild_json

RUNNERS = ["sandbox", pytest.param("docker", marks=pytest.mark.engine)]


@pytest.fixture(params=RUNNERS)
def runner(request, tiny):
    if request.param == "docker":
        request.getfixturevalue("engine")
    return ["--runner", request.param]


def shell(script, *options, **keywords):
    return envbuild("run", "tiny", *options, "--", "bash", "-euc", script, **keywords).stdout


@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_the_image_is_a_proper_system(tiny, project, python):
    (project / "profiles/tiny.toml").write_text(
        f'python = "{python}"\npackages = ["tiny-tool"]\napt = ["jq"]\n'
    )
    (project / "check.py").write_text(
        "import ctypes.util, getpass, importlib.util, ssl, sys, tiny_tool, json\n"
        "assert sys.prefix == '/opt/venv' and getpass.getuser() == 'envbuild'\n"
        "assert ssl.create_default_context().cert_store_stats()['x509_ca'] > 100\n"
        "assert ctypes.util.find_library('jq') == 'libjq.so.1'\n"
        "for module in (tiny_tool, json):\n"
        "    wanted = b'\\3\\0\\0\\0' + importlib.util.source_hash(open(module.__file__, 'rb').read())\n"
        "    assert open(module.__cached__, 'rb').read()[4:16] == wanted\n"
    )
    output = shell(f"""
        tiny; python check.py; pip check; test -z "$(dpkg --audit)"; apt-get check -o Debug::NoLocking=1 -qq
        echo '#include <Python.h>' | cc -shared -fPIC -I/usr/include/python{python} -xc - -o /tmp/a.so
        echo '[7]' | jq '.[0]' | awk '{{print $1 * 6}}'; which -a sh >/dev/null
        bash -lc 'command -v python'; . /opt/venv/bin/activate; python -V
        /sbin/ldconfig -X -C /tmp/real
        diff <(/sbin/ldconfig -p | grep '=>') <(/sbin/ldconfig -p -C /tmp/real | grep '=>')
    """)
    assert output.startswith(
        f"hello from tiny\nNo broken requirements found.\n42\n/opt/venv/bin/python\nPython {python}"
    )


def test_run_has_the_folder_the_streams_and_the_status(runner, project, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/in").write_text("mounted\n")
    script = """
        cat > out; cat /data/in; echo "$GIVEN $PASSED ${SECRET:-unset}"; echo err >&2
        test "$(df --output=size /dev/shm | tail -1)" -gt 500000
        if touch /data/x 2>/dev/null; then exit 1; fi
        exit 7
    """
    options = [*runner, "-e", "GIVEN=a b", "-e", "PASSED", "-v", f"{tmp_path}/data:/data:ro"]
    result = envbuild(
        *("run", "tiny", *options, "--", "bash", "-euc", script),
        input="piped\n",
        env={"PASSED": "c", "SECRET": "d"},
        status=7,
    )
    assert result.stdout == "mounted\na b c unset\n"
    assert result.stderr.endswith("err\n")
    assert ((project / "out").read_text(), (project / "out").stat().st_uid) == ("piped\n", os.getuid())
    assert envbuild("run", "tiny", *runner, "--", "echo", "--json", "--", "$x").stdout == "--json -- $x\n"
    assert envbuild_json("run", "tiny", *runner, "--", "echo", "hi") == {"profile": "tiny", "exit_status": 0}
    envbuild("run", "tiny", *runner, "--", "no-such-program", status=127)


def test_run_trusts_the_hosts_own_certificates(runner, tmp_path):
    envbuild("build", "tiny")
    (tmp_path / "company.pem").write_text("ours")
    assert (
        shell('cat "$REQUESTS_CA_BUNDLE"', *runner, env={"SSL_CERT_FILE": tmp_path / "company.pem"}) == "ours"
    )


def test_ctrl_c_at_a_terminal_reaches_the_command(runner):
    envbuild("build", "tiny")
    # Short sleeps, because Python can miss a signal that comes just before one.
    script = """import time
try:
    print('ready', flush=True)
    for _ in range(600):
        time.sleep(0.1)
except KeyboardInterrupt:
    exit(9)"""
    child, terminal = pty.fork()
    if child == 0:
        os.execv(COMMAND[0], [*COMMAND, "run", "tiny", *runner, "--", "python", "-c", script])
    seen = b""
    while b"ready" not in seen:
        seen += os.read(terminal, 1024)
    os.write(terminal, b"\x03")
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    os.close(terminal)


def test_the_sandbox_cannot_change_the_shared_image(tiny):
    shell("for f in /opt/venv/pyvenv.cfg /etc/passwd /new; do if (: >>$f) 2>/dev/null; then exit 1; fi; done")
    assert shell("touch /tmp/a ~/kept; ls /tmp") == "a\n"
    assert shell("ls /tmp; rm ~/kept") == ""


def test_nothing_in_the_sandbox_outlives_a_killed_envbuild(tiny):
    command = [*COMMAND, "run", "tiny", "--", "sh", "-c", "setsid sleep 600 & echo ready; sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.kill()
        assert process.communicate(timeout=60)[0] == b""  # The pipe closes only when its last holder ends.


def test_the_suite_has_no_network(runner, project, server):
    (project / "profiles/offline.py").write_text(
        f"import socket\nassert socket.socket().connect_ex(('127.0.0.1', {server.url.rpartition(':')[2]}))\n"
    )
    with (project / "profiles/tiny.toml").open("a") as file:
        file.write('checks = ["offline.py"]\n')
    result = subprocess.run([*COMMAND, "smoke", "tiny", "--json", *runner], capture_output=True, text=True)
    assert [c["status"] for c in json.loads(result.stdout)["checks"] if "offline" in c["id"]] == ["passed"]


def test_with_no_runner_the_error_says_why(tiny):
    forbid = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'
    result = subprocess.run(
        ["unshare", "-Ur", "sh", "-c", forbid, "-", *COMMAND, "make", "tiny"], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "user namespaces" in result.stderr
    assert "Start Docker" in result.stderr


def test_the_archive_is_an_oci_layout(tiny, project):
    image = envbuild_json("build", "tiny", "--output", "out/image.tar")["image"]
    subprocess.run(
        ["skopeo", "--insecure-policy", "copy", "oci-archive:out/image.tar", "dir:copy"], check=True
    )
    manifest = json.loads((project / "copy/manifest.json").read_text())
    assert manifest["config"]["digest"] == image["id"]


def test_a_volume_may_go_deep_in_the_image_as_wsls_driver_must(tiny, tmp_path):
    (tmp_path / "drivers").mkdir()
    (tmp_path / "drivers/name").write_text("driver\n")
    volume = f"{tmp_path}/drivers:/usr/lib/wsl/drivers:ro"
    script = "cat /usr/lib/wsl/drivers/name; tiny; ! touch /usr/lib/new"
    assert (
        envbuild("run", "tiny", "--volume", volume, "--", "sh", "-c", script).stdout
        == "driver\nhello from tiny\n"
    )
