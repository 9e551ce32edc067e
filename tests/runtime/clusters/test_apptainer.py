import pytest

from runtime.clusters.scripted import LONG, judged_by_a_later_suite
from support.cli import envbuild, envbuild_json

pytestmark = [pytest.mark.fleet, pytest.mark.usefixtures("tools")]


@pytest.mark.stack
def test_cpu_is_verified(project):
    data = envbuild_json("smoke", "cpu", "--runner=apptainer", "--require-hardware")
    assert (data["verdict"], data["runner"]) == ("verified", "apptainer")


def test_run_has_the_folder_the_variables_and_the_status(small, project, tmp_path):
    (data := tmp_path / "a, b").mkdir()
    (data / "in").write_text("read")
    text = '$(id) `id` "it\'s", b=c'
    script = 'echo "$TEXT|$HOME|$VIRTUAL_ENV|$OUTSIDE|$(cat /data/in)" >out; touch /data/x ~/x || exit 7'
    words = ["run", "small", "--runner=apptainer", "-e", f"TEXT={text}", "-v", f"{data}:/data:ro"]
    envbuild(*words, "--", "sh", "-c", script, status=7, env={"OUTSIDE": 1, "APPTAINERENV_OUTSIDE": 1})
    assert (project / "out").read_text() == f"{text}|/home/envbuild|/opt/venv||read\n"


def test_a_long_argument_arrives(small):
    assert envbuild("run", "small", "--runner=apptainer", "--", "printf", "%s", LONG).stdout == LONG


def test_scratch_folders_hold_more_than_64_megabytes(small):
    script = "for place in /tmp /dev/shm; do head -c 100M /dev/zero >$place/large && echo $place; done"
    done = envbuild("run", "small", "--runner=apptainer", "--", "sh", "-c", script)
    assert done.stdout.split() == ["/tmp", "/dev/shm"]


def test_the_hosts_libraries_are_found_beside_the_images_own(small, tmp_path):
    """They take the way that `--nv` gives the driver's."""
    (tmp_path / "libhost.so.1").touch()
    script = 'IFS=:; for place in $LD_LIBRARY_PATH; do echo "$place"/lib[h]ost*; done'
    words = ["run", "small", "--runner=apptainer", "-e", "LD_LIBRARY_PATH=/own", "--", "sh", "-c", script]
    done = envbuild(*words, env={"APPTAINER_CONTAINLIBS": tmp_path / "libhost.so.1"})
    assert done.stdout.split() == ["/own/lib[h]ost*", "/.singularity.d/libs/libhost.so.1"]


def test_the_running_release_s_suite_judges(small, tmp_path):
    assert judged_by_a_later_suite("apptainer", tmp_path / "later")
