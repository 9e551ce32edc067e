"""push, pull, verify and make, as two machines use them, with real images."""

import gzip
import json
import os
import shutil
import subprocess
import tomllib
from contextlib import chdir, closing
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL

from envbuild.oci.model import Image, digest_of
from envbuild.publish import sbom
from envbuild.publish.attachments import REPORT_TYPE
from support.cli import envbuild, envbuild_json
from support.registry_samples import flip_a_byte, log_in
from support.registry_servers import BASIC, PASSWORD, Registry, Tokens
from support.wheels import make_wheel

RECORD = Path("images/tiny/image.toml")
PROFILE = 'python = "3.11"\npackages = ["tiny-tool"]\n'

pytestmark = pytest.mark.server


@dataclass
class Published:
    folder: Path
    registry: Registry
    result: dict
    reference: str

    @property
    def digest(self):
        return self.result["image"]["digest"]

    @property
    def key_tag(self):
        return self.result["reference"].rpartition(":")[2]

    @property
    def image(self):
        manifest, config = (self.registry.blob(self.result["image"][key]) for key in ("digest", "id"))
        return Image.parse(manifest.read_bytes(), config.read_bytes())


@pytest.fixture(scope="module")
def published(scratch):
    """A small profile on the real base, pushed to a plain registry."""
    folder = scratch / "published"
    (folder / "project/profiles").mkdir(parents=True)
    (folder / "project/profiles/tiny.toml").write_text(PROFILE)
    make_wheel(folder / "wheels", "tiny-tool")
    with closing(Registry(folder / "registry")) as registry:
        with chdir(folder / "project"):
            reference = f"{registry.host}/team/images"
            result = envbuild_json("push", "tiny", reference, env={"UV_FIND_LINKS": folder / "wheels"})
        yield Published(folder, registry, result, reference)
    shutil.rmtree(folder)


@pytest.fixture
def checkout(published, project, tmp_path, monkeypatch):
    """The publisher's files in another folder."""
    shutil.copytree(published.folder / "project", project, dirs_exist_ok=True)
    shutil.copytree(published.folder / "wheels", tmp_path / "wheels")
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "wheels"))


@pytest.fixture
def elsewhere(tmp_path, server):
    """The variables of a machine with an empty cache, whose only package source is empty."""
    sources = dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL", "ENVBUILD_DEBIAN_MIRROR"), server.url)
    (nothing := tmp_path / "nothing").mkdir()
    folders = {"UV_FIND_LINKS": nothing, "PIP_FIND_LINKS": nothing, "ENVBUILD_CACHE_DIR": tmp_path / "cache"}
    return sources | folders


@pytest.fixture
def forged(published, checkout, plain, here):
    """A repository with the true image, whose tags then move to one with one other layer."""
    reference = f"{plain.host}/a"
    envbuild("push", "tiny", reference)
    true = published.image
    with here.store() as store:
        at = next(n for n, layer in enumerate(true.layers) if "tiny-tool" in layer.name)
        layer = store.make("forged", true.layers[at].name, lambda writer: writer.file("x", b"x"), False)
    layers = (*true.layers[:at], layer, *true.layers[at + 1 :])
    image = Image.of(layers, json.loads(true.config)["architecture"], true.settings)
    for tag in ("tiny", published.key_tag):
        here.push(image, f"{reference}:{tag}")
    return reference, image, at + 1


def _attached(registry, repository, digest):
    index = json.loads(registry.blob(registry.tags(repository)[digest.replace(":", "-")]).read_bytes())
    manifests = [json.loads(registry.blob(entry["digest"]).read_bytes()) for entry in index["manifests"]]
    assert all(manifest["subject"]["digest"] == digest for manifest in manifests)
    return {x["artifactType"]: registry.blob(x["layers"][0]["digest"]).read_text() for x in manifests}


def _run(*words):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_push_tags_and_records(published, checkout):
    tags = published.registry.tags("team/images")
    assert tags["tiny"] == tags[published.key_tag] == published.digest
    assert published.result["uploaded_bytes"] > published.result["image"]["size"]
    record = tomllib.loads(RECORD.read_text())
    assert (record["digest"], f"tiny-{record['inputs']}") == (published.digest, published.key_tag)

    again = envbuild_json("push", "tiny", f"{published.reference}:v1")
    assert (again["uploaded_bytes"], again["reference"]) == (0, f"{published.reference}:v1")
    assert published.registry.tags("team/images")["v1"] == published.digest


def test_one_changed_pin_sends_little(published, checkout, tmp_path):
    make_wheel(tmp_path / "wheels", "tiny-tool", "2.0")
    Path("profiles/tiny.toml").write_text(PROFILE.replace("tiny-tool", "tiny-tool==2.0"))
    result = envbuild_json("push", "tiny", f"{published.registry.host}/team/sibling")
    assert result["packages"]["tiny-tool"] == "2.0"
    assert not result["reference"].endswith(published.key_tag)
    assert 0 < result["uploaded_bytes"] < result["image"]["size"] / 20
    assert result["image"]["digest"] in RECORD.read_text()


def test_the_sbom_is_valid_and_whole(published, checkout):
    text = _attached(published.registry, "team/images", published.digest)[sbom.MEDIA_TYPE]
    assert JsonStrictValidator(SchemaVersion.from_version(sbom.SPEC_VERSION)).validate_str(text) is None
    lock = tomllib.loads(Path("images/tiny/lock.toml").read_text())
    locked = {("pypi", x["name"], x["version"], x["sha256"]) for x in lock["python"]["wheels"]}
    locked |= {("deb", x["name"], x["version"], x["sha256"]) for x in lock["debian"]["base"]}
    listed = [(PackageURL.from_string(x["purl"]), x) for x in json.loads(text)["components"] if "purl" in x]
    assert {(url.type, url.name, url.version, x["hashes"][0]["content"]) for url, x in listed} == locked
    assert all(url.to_string() == x["purl"] for url, x in listed)


def test_after_a_pull_no_network_is_needed(published, checkout, elsewhere, server):
    RECORD.write_text(RECORD.read_text(), encoding="utf-8-sig", newline="\r\n")
    result = envbuild_json("pull", "tiny", published.reference, env=elsewhere)
    assert result["reference"] == f"{published.reference}@{published.digest}"
    assert result["facts"] == {"Digest": f"matches {RECORD}", "Verified on": "nothing yet"}
    script = "import tiny_tool; print(tiny_tool.VERSION)"
    offline = elsewhere | {"ENVBUILD_REGISTRY": f"{server.url}/a"}
    assert envbuild("run", "tiny", "--", "python", "-c", script, env=offline).stdout == "1.0\n"
    assert not server.requests


def test_a_moved_tag(published, forged, elsewhere):
    reference, image, _ = forged
    for version in (":tiny", f"@{image.digest}"):
        said = envbuild("pull", "tiny", reference + version, env=elsewhere, status=1).stderr
        assert "refused" in said and image.digest in said and published.digest in said
    recovered = envbuild("pull", "tiny", reference, env=elsewhere)
    assert "The tag has moved" in recovered.stderr and published.digest in recovered.stdout

    RECORD.unlink()  # The machine that built it still knows.
    assert "the build on this machine" in envbuild("pull", "tiny", f"{reference}:tiny", status=1).stderr


def test_with_no_record_a_pull_says_so_and_verify_finds_the_layer(published, forged, elsewhere):
    reference, image, position = forged
    RECORD.unlink()
    assert "taken on trust" in envbuild("pull", "tiny", reference, env=elsewhere).stderr
    record = tomllib.loads(RECORD.read_text())
    assert (record["digest"], record["origin"]) == (image.digest, "pulled")

    lines = envbuild_json("verify", "tiny", reference, status=1)["error"]["cause"].splitlines()
    assert lines[1:] == [f"  layer {position} ({image.layers[position - 1].name}) has other content"]
    assert tomllib.loads(RECORD.read_text())["digest"] == published.digest


def test_verify_reads_every_published_layer(published, checkout, plain):
    envbuild("push", "tiny", plain.host)
    assert envbuild_json("verify", "tiny", plain.host)["facts"]["Rebuild"] == "the same, byte for byte"
    flip_a_byte(plain.blob(published.image.layers[-1].digest))
    assert "is corrupt" in envbuild("verify", "tiny", plain.host, status=1).stderr


def test_verify_accepts_layers_that_were_compressed_again(published, checkout, plain, here):
    envbuild("push", "tiny", plain.host)
    true, last = published.image, published.image.layers[-1]
    data = gzip.compress(gzip.decompress(plain.blob(last.digest).read_bytes()))
    again = replace(last, digest=digest_of(data), size=len(data))
    with here.store() as store:
        (blob := store.cache.scratch() / "blob").write_bytes(data)
        store.adopt(again, blob, None)
    image = Image.of((*true.layers[:-1], again), json.loads(true.config)["architecture"], true.settings)
    here.push(image, name := f"{plain.host}/envbuild:again")
    assert "file for file" in envbuild_json("verify", "tiny", name)["facts"]["Rebuild"]


def test_a_corrupt_image_is_built_instead(published, checkout, plain, elsewhere):
    envbuild("push", "tiny", plain.host)
    flip_a_byte(plain.blob(published.image.layers[-1].digest))
    # The locked files are at hand, but no layer is.
    lock = tomllib.loads(Path("images/tiny/lock.toml").read_text())
    (files := elsewhere["ENVBUILD_CACHE_DIR"] / "files").mkdir(parents=True)
    for file in (*lock["python"]["wheels"], *lock["debian"]["base"]):
        shutil.copy(Path(os.environ["ENVBUILD_CACHE_DIR"], "files", file["sha256"]), files)
    made = envbuild("run", "tiny", "--", "echo", "ran", env=elsewhere | {"ENVBUILD_REGISTRY": plain.host})
    assert made.stdout == "ran\n"
    assert "Building instead of pulling" in made.stderr and "is corrupt" in made.stderr
    assert envbuild_json("build", "tiny", env=elsewhere)["image"]["digest"] == published.digest


@pytest.mark.parametrize("change", ["[env]\nA = '1'\n", "checks = ['mine.py']\n"])
def test_an_image_of_another_profile_is_refused(change, published, checkout, elsewhere):
    Path("profiles/mine.py").write_text("print('checked')\n")
    Path("profiles/tiny.toml").write_text(PROFILE + change)
    before = RECORD.read_bytes()
    said = envbuild("pull", "tiny", published.reference, env=elsewhere, status=1).stderr
    assert "another lock or profile" in said
    assert RECORD.read_bytes() == before


def test_with_no_image_it_is_built_and_a_failed_one_is_not_pushed(checkout, plain):
    Path("profiles/tiny.toml").write_text(f"{PROFILE}checks = ['mine.py']\n")
    # The port makes this an image that no kept cache has.
    Path("profiles/mine.py").write_text(f"raise SystemExit('not good in {plain.port}')\n")
    made = envbuild_json("make", "tiny", env={"ENVBUILD_REGISTRY": plain.host}, status=1)
    assert made["verdict"] == "failed" and "does not exist" in made["facts"]["Not pulled"]

    assert "--force" in envbuild("push", "tiny", plain.host, status=1).stderr
    assert not (plain.folder / "data").exists()
    envbuild("push", "tiny", "--force", plain.host)
    report = json.loads(_attached(plain, "envbuild", made["image"]["digest"])[REPORT_TYPE])
    assert report["checks"] == made["checks"]
    facts = envbuild_json("pull", "tiny", plain.host)["facts"]
    assert made["hardware"]["cpu"]["name"] in facts["Failed on"] and facts["Verified on"] == "nothing yet"


def test_an_image_on_a_base_of_its_own(published, checkout, plain, here, elsewhere):
    envbuild("push", "tiny", plain.host)
    true = published.image
    base = Image.of(true.layers[:1], json.loads(true.config)["architecture"], {"Env": ["FROM_BASE=yes"]})
    here.push(base, name := f"{plain.host}/envbuild:base")
    Path("profiles/based.toml").write_text(f'{PROFILE}base = "{name}"\n')
    digest = envbuild_json("push", "based", plain.host)["image"]["digest"]
    components = json.loads(_attached(plain, "envbuild", digest)[sbom.MEDIA_TYPE])["components"]
    assert [x["version"] for x in components if x["type"] != "library"] == [base.digest]

    Path("images/based/image.toml").unlink()
    elsewhere |= {"ENVBUILD_REGISTRY": plain.host}
    ran = envbuild("run", "based", "--", "printenv", "FROM_BASE", env=elsewhere)
    assert ran.stdout == "yes\n" and "taken on trust" in ran.stderr


@pytest.mark.parametrize("text", ["", "format = 2", "<<<<<<< HEAD", 'format = 1\ndigest = "../x"'])
def test_a_broken_record_is_not_passed_over(text, published, checkout):
    RECORD.write_text(text)
    assert str(RECORD) in envbuild("pull", "tiny", published.reference, status=2).stderr


@pytest.mark.engine
def test_docker_pulls_and_runs_it(published, checkout, engine, elsewhere):
    pulled = engine.images.pull(f"{published.reference}:tiny")
    assert pulled.labels["org.opencontainers.image.title"] == "tiny"
    run = ["docker", "run", "--rm", "--network=none", pulled.id]
    assert _run(*run, "cat", "/etc/envbuild/lock.toml") == Path("images/tiny/lock.toml").read_text()
    assert "tiny-tool" in _run(*run, "cat", "/etc/envbuild/profile.toml")
    assert "usage" in _run(*run, "envbuild-smoke", "--help")
    engine.images.remove(pulled.id, force=True)

    loaded = envbuild_json("pull", "tiny", published.reference, "--load", env=elsewhere)["image"]
    assert engine.images.get(loaded["tag"]).id == pulled.id
    engine.images.remove(pulled.id, force=True)


def test_skopeo_copies_it(published, tmp_path):
    source = f"docker://{published.reference}:tiny"
    _run("skopeo", "copy", "--src-tls-verify=false", source, f"oci:{tmp_path}/layout:tiny")
    assert json.loads(_run("skopeo", "inspect", f"oci:{tmp_path}/layout:tiny"))["Digest"] == published.digest


@pytest.mark.engine
def test_podman_unpacks_it(published, dockerd, scratch):
    home = scratch / "podman"
    podman = ["podman", f"--root={home}/root", f"--runroot={home}/run", f"--tmpdir={home}/tmp"]
    podman += ["--storage-driver=overlay", "--events-backend=none"]
    _run(*podman, "pull", "--tls-verify=false", name := f"{published.reference}:tiny")
    try:
        root = Path(_run(*podman, "image", "mount", name).strip())
        assert (root / "opt/venv/lib/python3.11/site-packages/tiny_tool/__init__.py").is_file()
    finally:
        _run(*podman, "image", "unmount", name)
        _run(*podman, "rmi", name)


@pytest.mark.engine
def test_containerd_unpacks_it(published, dockerd, scratch):
    home = scratch / "containerd"
    home.mkdir()
    (home / "config.toml").write_text(
        'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'
    )
    places = [f"--root={home}/root", f"--state={home}/state", f"--config={home}/config.toml"]
    ctr = ["ctr", f"--address={home}/sock", "--connect-timeout=60s"]
    command = ["containerd", f"--address={home}/sock", *places]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as daemon:
        try:
            _run(*ctr, "images", "pull", "--plain-http", f"{published.reference}:tiny")
            assert published.digest in _run(*ctr, "images", "list")
            assert any(home.glob("root/*/snapshots/*/fs/opt/venv/lib/*/site-packages/tiny_tool/__init__.py"))
        finally:
            daemon.terminate()


@pytest.mark.stack
def test_a_second_machine_pulls_and_passes_the_suite(
    project, tmp_path, certificates, started, trust, docker_config, elsewhere, server
):
    tokens = started(Tokens(certificates))
    registry = started(Registry(tmp_path / "secure", certificates, tokens))
    trust(registry.host)
    log_in(docker_config, registry.host)
    pushed = envbuild("push", "cpu", registry.host, "--json")

    elsewhere |= {"ENVBUILD_REGISTRY": registry.host}
    made = envbuild("make", "cpu", "--locked", "--json", env=elsewhere)
    result = json.loads(made.stdout)
    assert (result["verdict"], result["image"]) == ("verified", json.loads(pushed.stdout)["image"])
    assert not server.requests

    envbuild("push", "cpu", env=elsewhere)
    assert (
        result["hardware"]["cpu"]["name"]
        in envbuild_json("pull", "cpu", registry.host)["facts"]["Verified on"]
    )
    written = "".join(path.read_text(errors="replace") for path in project.rglob("*") if path.is_file())
    everything = pushed.stdout + pushed.stderr + made.stdout + made.stderr + written
    assert not [secret for secret in (PASSWORD, BASIC, *tokens.issued) if secret in everything]


@pytest.mark.parametrize("refused", [b"artifactType", b"subject"])
def test_a_registry_that_refuses_kinds_of_attachment(published, checkout, proxy, refused):
    def as_gitlab(request):
        if request.command != "PUT" or "/manifests/" not in request.path:
            return False
        body = request.body()
        error = {"code": "MANIFEST_INVALID", "message": "manifest invalid", "detail": "unknown media type"}
        if refused in body:
            return request.reply(400, body=json.dumps({"errors": [error]}).encode())
        return request.reply(*proxy.forward(request, body))

    proxy.fault = as_gitlab
    RECORD.unlink()
    attached = envbuild_json("push", "tiny", f"{proxy.host}/a")["facts"]["Attached"]
    assert published.digest in RECORD.read_text()
    if refused == b"subject":
        assert attached.startswith("nothing") and "unknown media type" in attached
        return
    index = proxy.registry.blob(proxy.registry.tags("a")[published.digest.replace(":", "-")])
    kinds = [
        entry["annotations"]["io.envbuild.artifact-type"]
        for entry in json.loads(index.read_bytes())["manifests"]
    ]
    assert sbom.MEDIA_TYPE in kinds
