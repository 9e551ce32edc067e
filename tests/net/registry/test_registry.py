import json
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

from envbuild import EnvbuildError
from envbuild.base.files import canonical_json
from envbuild.net.registry import referrers
from envbuild.net.registry.images import resolve
from envbuild.net.registry.manifests import put_manifest
from envbuild.oci.model import INDEX_TYPE, MANIFEST_TYPE, Image, descriptor, digest_of
from support.registry_samples import CONTENT, flip_a_byte

pytestmark = pytest.mark.usefixtures("quick_retries")
PART = 2_500_000


def test_only_missing_blobs_are_sent(plain, here, image):
    assert here.push(image, f"{plain.host}/a") == image.size + len(image.config)
    assert here.push(image, f"{plain.host}/a:again") == 0
    assert plain.tags("a") == {"latest": image.digest, "again": image.digest}


def test_a_pulled_image_needs_no_network_and_can_be_pushed_on(plain, here, there, image):
    here.push(image, f"{plain.host}/a")
    there.pull(f"{plain.host}/a", image.digest)
    assert there.push(image, f"{plain.host}/b") == len(image.config)
    plain.close()
    assert there.pull(f"{plain.host}/a", image.digest) == CONTENT
    with here.store() as built, there.store() as pulled:
        assert all(b"".join(built.blob(x)) == b"".join(pulled.blob(x)) for x in image.layers)


def test_two_pulls_at_once(plain, here, there, image):
    here.push(image, f"{plain.host}/a")
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(there.pull, [f"{plain.host}/a"] * 2, [image.digest] * 2)) == [CONTENT] * 2


@pytest.mark.parametrize("status", [429, 500, 503])
def test_every_request_outlasts_a_busy_registry(status, proxy, here, there, image):
    refused = set()

    def once(request):
        if (key := (request.command, request.path.partition("?")[0].split("uploads/")[0])) not in refused:
            refused.add(key)
            request.body()
            return request.reply(status, {"Retry-After": "0"})
        return False

    proxy.fault = once
    here.push(image, f"{proxy.host}/a")
    assert there.pull(f"{proxy.host}/a", image.digest) == CONTENT
    assert {method for method, _ in refused} == {"HEAD", "POST", "PATCH", "PUT", "GET"}


def test_a_dropped_upload_starts_again_where_the_registry_cannot_resume(proxy, here, there, image):
    proxy.fault = lambda r: (
        len(proxy.seen("PATCH")) == 1 and r.command == "PATCH" and r.body(PART) and r.drop()
    )
    here.push(image, f"{proxy.host}/a")
    assert [line[2]["Content-Range"] for line in proxy.seen("PATCH")] == [None, None]
    assert there.pull(f"{proxy.host}/a", image.digest) == CONTENT


def test_uploads_that_start_again_go_one_at_a_time(proxy, here):
    """As for GHCR, which ends an upload that shares a slow link for too long."""
    with here.store() as store:
        contents = [random.Random(seed).randbytes(5_000_000) for seed in range(3)]
        layers = [
            store.make(f"{n:064}", "x", partial(_with_file, data), False) for n, data in enumerate(contents)
        ]
    together, sending, overlaps = threading.Barrier(len(layers)), [], []

    def slow_link(request):
        if request.command == "PATCH" and len(proxy.seen("PATCH")) <= len(layers):
            together.wait(60)
            return request.drop()
        if request.command == "PATCH":
            sending.append(request)
            time.sleep(0.2)
            overlaps.append(len(sending))
            sending.remove(request)
        return False

    proxy.fault = slow_link
    here.push(Image.of(layers, "amd64", {}), f"{proxy.host}/a")
    assert overlaps == [1] * len(layers)


def _with_file(data, writer):
    writer.file("x", data)


def test_a_dropped_upload_resumes(proxy, here, there, image):
    """This registry forgets a broken request, so the proxy keeps what arrived, as newer ones do."""
    step, state = 700_000, {}

    def drop_often(request):
        if request.command == "PATCH" and int(request.headers["Content-Length"]) > step:
            state.update(proxy.forward(request, request.body(step))[1])
            return request.drop()
        asking = request.command == "GET" and "/uploads/" in request.path
        return asking and request.reply(204, {name: state[name] for name in ("Range", "Location")})

    proxy.fault = drop_often
    here.push(image, f"{proxy.host}/a")
    size = image.layers[1].size
    spans = [line[2]["Content-Range"] for line in proxy.seen("PATCH")]
    assert spans == [None, *(f"{start}-{size - 1}" for start in range(step, size, step))]
    assert there.pull(f"{proxy.host}/a", image.digest) == CONTENT


def test_a_blob_that_is_damaged_on_its_way_is_sent_again(proxy, here, there, image):
    def damage(request):
        first = request.command == "PATCH" and len(proxy.seen("PATCH")) == 1
        return first and request.reply(*proxy.forward(request, request.body()[::-1]))

    proxy.fault = damage
    assert here.push(image, f"{proxy.host}/a") > 2 * image.layers[1].size
    assert there.pull(f"{proxy.host}/a", image.digest) == CONTENT


@pytest.mark.parametrize("damage", [flip_a_byte, lambda path: path.write_bytes(path.read_bytes()[:PART])])
def test_a_damaged_cache_is_not_published(damage, plain, here, image):
    damage(here.folder / "recipes" / image.layers[1].digest.removeprefix("sha256:"))
    with pytest.raises(EnvbuildError, match="cached layer large was damaged"):
        here.push(image, f"{plain.host}/a")
    assert not plain.tags("a")
    here.push(here.build(), f"{plain.host}/a")
    assert plain.tags("a") == {"latest": image.digest}


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_registry_killed_during_a_push(comes_back, proxy, plain, here, there, image, monkeypatch):
    monkeypatch.setattr("envbuild.net.http.PAUSES", (0.3,) * 30 if comes_back else (0.01,))
    killed = threading.Event()

    def kill(request):
        if request.command == "PATCH" and not killed.is_set():
            killed.set()
            proxy.forward(request, request.body(PART))
            plain.close()
            if comes_back:
                plain.start()
            return request.drop()
        return False

    proxy.fault = kill
    if not comes_back:
        with pytest.raises(EnvbuildError, match=f"registry {proxy.host} is not available"):
            here.push(image, f"{proxy.host}/a")
        assert not plain.tags("a")
        plain.start()
    here.push(image, f"{proxy.host}/a")
    assert killed.is_set()
    assert there.pull(f"{proxy.host}/a", image.digest) == CONTENT


@pytest.mark.parametrize("ranges", ["honoured", "ignored"])
def test_a_dropped_download_resumes(ranges, proxy, here, there, image):
    here.push(image, f"{proxy.host}/a")
    large = image.layers[1].digest

    def drop_once(request):
        if ranges == "ignored" and request.headers["Range"]:
            return request.reply(200, body=proxy.registry.blob(large).read_bytes())
        first = large in request.path and not request.headers["Range"]
        return first and request.reply(*proxy.forward(request), cut=PART)

    proxy.fault = drop_once
    assert there.pull(f"{proxy.host}/a", image.digest) == CONTENT
    assert [bool(line[2]["Range"]) for line in proxy.seen("GET", large)] == [False, True]


@pytest.mark.parametrize("sound", [True, False])
def test_a_pull_carries_on_from_an_earlier_run(sound, proxy, here, there, image):
    here.push(image, f"{proxy.host}/a")
    large = image.layers[1].digest
    left = there.folder / "partial" / large.removeprefix("sha256:")
    left.parent.mkdir(parents=True)
    left.write_bytes(proxy.registry.blob(large).read_bytes()[:PART] if sound else bytes(PART))
    assert there.pull(f"{proxy.host}/a", image.digest) == CONTENT
    assert [line[2]["Range"] for line in proxy.seen("GET", large)] == [
        f"bytes={PART}-",
        *[None] * (not sound),
    ]


@pytest.mark.parametrize("part", ["layer", "short layer", "long layer", "config", "manifest"])
def test_corruption_is_refused(part, plain, here, there, image):
    here.push(image, f"{plain.host}/a")
    digest = {"config": image.id, "manifest": image.digest}.get(part, image.layers[1].digest)
    data = (path := plain.blob(digest)).read_bytes()
    wrong = {"short layer": data[:PART], "long layer": data + b"\0", "manifest": data + b" "}
    path.write_bytes(wrong[part]) if part in wrong else flip_a_byte(path)
    with pytest.raises(EnvbuildError, match="is corrupt"):
        there.pull(f"{plain.host}/a", image.digest)
    with there.store() as store:
        assert not store.image(image.digest) and not store.tree_path(image.layers[1]).exists()
    path.write_bytes(data)
    assert there.pull(f"{plain.host}/a", image.digest) == CONTENT


def test_a_layer_cannot_pose_as_another(plain, here, there, image):
    """Unpacked layers are shared by diff id, so a false one would reach other images."""
    small, large = image.layers
    posing = Image.of((replace(small, diff_id=large.diff_id),), "amd64", {})
    here.push(posing, f"{plain.host}/a")
    for machine in (here, there):
        with pytest.raises(EnvbuildError, match="does not unpack to what"):
            machine.pull(f"{plain.host}/a", posing.digest)
        with machine.store() as store:
            assert not store.tree_path(large).exists()


@pytest.mark.parametrize("form", ["oci", "v2s2"])
def test_an_index_resolves_to_the_platform(form, plain, here, there, image):
    images = {"arm64": here.build("arm64"), "amd64": image}
    entries = []
    for architecture, each in images.items():
        here.push(each, f"{plain.host}/a:{architecture}")
        platform = {"platform": {"os": "linux", "architecture": architecture}}
        entries.append(descriptor(MANIFEST_TYPE, each.manifest) | platform)
    with here.connect(f"{plain.host}/a") as (link, _):
        index = {"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries}
        put_manifest(link, "all", canonical_json(index), INDEX_TYPE)
    copy = [
        "skopeo",
        "copy",
        "--all",
        f"--format={form}",
        "--src-tls-verify=false",
        "--dest-tls-verify=false",
    ]
    subprocess.run([*copy, f"docker://{plain.host}/a:all", f"docker://{plain.host}/b:all"], check=True)

    with there.store() as store:
        digests = {name: resolve(f"{plain.host}/b:all", name, store.cache) for name in images}
        for tag in ("b:all", "a:amd64"):
            with pytest.raises(EnvbuildError, match="no image for linux/s390x"):
                resolve(f"{plain.host}/{tag}", "s390x", store.cache)
        with pytest.raises(EnvbuildError, match="b:latest does not exist"):
            resolve(f"{plain.host}/b", "amd64", store.cache)
    for architecture, digest in digests.items():
        manifest = json.loads(plain.blob(digest).read_bytes())
        assert manifest["config"]["digest"] == images[architecture].id
        assert ("docker" in manifest["mediaType"]) == (form == "v2s2")
        assert there.pull(f"{plain.host}/b", digest, architecture) == CONTENT


@pytest.mark.parametrize(
    "body",
    [
        b"<html>",
        b"[]",
        b'{"manifests": [1]}',
        b'{"layers": [], "config": {"digest": "sha256:../../x"}}',
        b'{"layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar+zstd"}]}',
        b"[" * 100_000,
        bytes(5 << 20),
    ],
    ids=range(7),
)
def test_a_manifest_that_is_not_one(body, proxy, there):
    proxy.fault = lambda request: request.reply(200, body=body)
    with there.store() as store, pytest.raises(EnvbuildError, match=r"not a valid|zstd|larger than 4 MiB"):
        resolve(f"{proxy.host}/a", "amd64", store.cache)


def _attach(here, reference, image, *names):
    artifacts = [referrers.Artifact("application/x.test", referrers.EMPTY, {"n": name}) for name in names]
    empty = replace(image, config=referrers.EMPTY)  # Uploads that blob.
    here.push(image, reference)
    here.push(empty, reference)
    with here.connect(reference) as (link, _):
        referrers.attach(link, image, artifacts)
        return sorted(found["n"] for found in referrers.annotations_of(link, image, "application/x.test"))


def test_referrers_through_the_fallback_tag(plain, here, image):
    assert _attach(here, f"{plain.host}/a", image, "one", "two") == ["one", "two"]
    assert _attach(here, f"{plain.host}/a", image, "two", "three") == ["one", "three", "two"]
    assert image.digest.replace(":", "-") in plain.tags("a")


def test_referrers_through_the_api(proxy, plain, here, image):
    """This registry predates the API, so the proxy adds it, with one entry to a page."""
    listed = []

    def api(request):
        if request.command == "PUT" and "/manifests/sha256:" in request.path:
            status, headers, _ = proxy.forward(request, body := request.body())
            manifest = json.loads(body)
            about = {key: manifest[key] for key in ("artifactType", "annotations")}
            listed.append({"digest": digest_of(body), **about})
            return request.reply(status, headers | {"OCI-Subject": manifest["subject"]["digest"]})
        if f"/referrers/{image.digest}" in request.path:
            page = int(request.path.partition("?page=")[2] or 0)
            more = {"Link": f'<?page={page + 1}>; rel="next"'} if page + 1 < len(listed) else {}
            return request.reply(200, more, canonical_json({"manifests": [listed[page]]}))
        return False

    proxy.fault = api
    assert _attach(here, f"{proxy.host}/a", image, "one", "two") == ["one", "two"]
    assert list(plain.tags("a")) == ["latest"]
