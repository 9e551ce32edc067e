import os
import shutil
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import pytest

import envbuild
from envbuild.net.registry.manifests import find_image
from envbuild.oci.model import Image
from runtime.clusters.kube_cluster import KubeCluster
from runtime.clusters.scripted import PROFILE, SCRIPTS
from runtime.clusters.slurm_cluster import SlurmCluster
from support.registry_samples import Machine
from support.registry_servers import Registry


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """Writes the settings file. Also keeps the real user's clusters and logins out."""
    for name in ("ENVBUILD_CONFIG", "KUBECONFIG", "SLURM_CONF"):
        (tmp_path / name).touch()
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("APPTAINER_CONFIGDIR", str(tmp_path / "apptainer"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return lambda text: (tmp_path / "ENVBUILD_CONFIG").write_bytes(text.encode())


@pytest.fixture(scope="session")
def tools():
    folder = Path(os.environ.get("ENVBUILD_FLEET_TOOLS") or Path(__file__).parents[3] / ".nox/fleet-tools")
    assert os.geteuid() == 0 and (folder / "bin/kubelet").exists(), "As root: bash tools/fleet/install.sh"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin:{folder.absolute()}/bin")
        yield folder.absolute()


@pytest.fixture(scope="session")
def home():
    """Short, as the paths of sockets must be."""
    with tempfile.TemporaryDirectory(prefix="fleet-", dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def locked(home):
    """A project with the profile `small`, whose own checks misbehave on request."""
    (profiles := home / "project/profiles").mkdir(parents=True)
    for name, text in {"small.toml": PROFILE, **SCRIPTS}.items():
        (profiles / name).write_text(text)
    with chdir(profiles.parent):
        envbuild.lock_profile("small")
    return profiles.parent


@pytest.fixture
def small(locked, project):
    shutil.copytree(locked, project, dirs_exist_ok=True)


@pytest.fixture(scope="session")
def registry(home):
    with closing(Registry(home / "registry")) as registry:
        yield registry


@pytest.fixture
def repository(registry, monkeypatch):
    monkeypatch.setenv("ENVBUILD_REGISTRY", f"{registry.host}/images")


@pytest.fixture(scope="module")
def slurm_daemons(tools, home):
    with SlurmCluster(Path(tempfile.mkdtemp(dir=home)) / "slurm") as cluster:
        yield cluster


@pytest.fixture
def slurm(slurm_daemons, site, monkeypatch, project):
    monkeypatch.setenv("SLURM_CONF", slurm_daemons.env["SLURM_CONF"])
    yield slurm_daemons
    left = [name for name in slurm_daemons.jobs() if name.startswith("envbuild-")]
    slurm_daemons.clear()
    assert not left


@pytest.fixture(scope="module")
def kube_daemons(tools, home, registry, locked, shared_cache):
    with chdir(locked):
        digest = envbuild.push("small", f"{registry.host}/images").image.digest
    # A pod's first container only waits, so any image with `sleep` serves.
    machine, pause = Machine(shared_cache), f"{registry.host}/pause:latest"
    with machine.connect(f"{registry.host}/images", push=False) as (connection, _):
        layers = find_image(connection, digest, "amd64").layers
    machine.push(Image.of(layers, "amd64", {"Entrypoint": ["/bin/sleep", "infinity"]}), pause)
    with KubeCluster(Path(tempfile.mkdtemp(dir=home)) / "kube", tools, pause) as cluster:
        yield cluster


@pytest.fixture
def kube(kube_daemons, site, monkeypatch, repository, small):
    for name, value in kube_daemons.env.items():
        monkeypatch.setenv(name, value)
    site("[kubernetes]\ncpus = 1\n")
    yield kube_daemons
    left = kube_daemons.names()
    kube_daemons.kubectl("delete", "jobs,pods,quota,nodes", "--selector=kubernetes.io/hostname!=127.0.0.1")
    assert not [name for name in left if "/envbuild-" in name]
