"""Small images, and pushing and pulling them below the level of profiles."""

import json
import random
from contextlib import contextmanager

from envbuild.base.cache import Cache
from envbuild.base.parallel import workers
from envbuild.base.progress import SILENT
from envbuild.net.registry.connection import Connection
from envbuild.net.registry.images import pull_image
from envbuild.net.registry.manifests import put_manifest
from envbuild.net.registry.upload import Uploader
from envbuild.oci.model import Image
from envbuild.oci.reference import Reference
from envbuild.oci.store import LayerStore
from support.registry_servers import BASIC

CONTENT = {"small": b"a few bytes\n", "large": random.Random(0).randbytes(6_000_000)}


class Machine:
    """A cache of its own. Each call opens it anew, as each command does."""

    def __init__(self, folder):
        self.folder = folder

    @contextmanager
    def store(self):
        with Cache(self.folder) as cache:
            yield LayerStore(cache)

    @contextmanager
    def connect(self, reference, push=True):
        with self.store() as store, Connection(store.cache, Reference.parse(reference), push) as connection:
            yield connection, store

    def build(self, architecture="amd64"):
        with self.store() as store:
            layers = tuple(
                store.make(name, name, lambda writer, name=name: writer.file(name, CONTENT[name]), False)
                for name in CONTENT
            )
        return Image.of(layers, architecture, {"Cmd": ["true"]})

    def push(self, image, reference):
        """Returns the bytes that were sent."""
        with self.connect(reference) as (connection, store), workers(4) as pool:
            uploader = Uploader(connection, store, pool, SILENT)
            uploader.add_bytes(image.config)
            for layer in image.layers:
                uploader.add_layer(layer)
            uploader.wait()
            put_manifest(connection, connection.reference.tag or "latest", image.manifest)
        return uploader.sent

    def pull(self, reference, digest, architecture="amd64"):
        """Returns the image's files, as they were unpacked."""
        with self.store() as store:
            image = pull_image(reference, digest, architecture, store, SILENT, unpack=True)
            return {
                path.name: path.read_bytes() for x in image.layers for path in store.tree_path(x).iterdir()
            }


def log_in(folder, host, **entry):
    (folder / "config.json").write_text(json.dumps({"auths": {host: entry or {"auth": BASIC}}}))


def flip_a_byte(path):
    with path.open("r+b") as file:
        file.seek(middle := path.stat().st_size // 2)
        byte = file.read(1)[0]
        file.seek(middle)
        file.write(bytes([byte ^ 1]))
