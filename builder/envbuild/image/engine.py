"""The user's Docker engine, through the docker SDK."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.errors import APIError, DockerException, ImageNotFound

from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import Progress
from envbuild.oci.archive import archive
from envbuild.oci.model import Image
from envbuild.oci.store import LayerStore

_FAILURES = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError)
_CONNECT_TIMEOUT = 10


class Engine:
    """The engine that the `docker` command would use: DOCKER_HOST, else the active context."""

    def __init__(self) -> None:
        try:
            self.client, self.host = _connect()
            self.info: dict[str, Any] = self.client.info()
        except _FAILURES as error:
            raise EnvbuildError(
                f"No Docker engine answers: {_root_cause(error)}.",
                "Start Docker, check that you may use its socket, or set DOCKER_HOST.",
            ) from None
        # Loading gigabytes, and users' jobs, take as long as they take.
        self.client.api.timeout = None  # type: ignore[assignment]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    @property
    def is_local(self) -> bool:
        return self.host.startswith(("unix:", "npipe:"))

    def load(self, image: Image, tag: str, store: LayerStore, progress: Progress) -> str:
        """Gives the engine the layers that it lacks. Returns its id for the image."""
        with docker_errors():
            if found := self._find(image):
                repository, _, version = tag.partition(":")
                self.client.api.tag(found, repository, version)
                return found
            skip = self._known_layers(image)
            try:
                self._send(archive(image, tag, store, progress, skip))
            except (APIError, docker.errors.ImageLoadError):
                if not skip:
                    raise
                self._send(archive(image, tag, store, progress))
            return self._find(image) or str(self.client.api.inspect_image(tag)["Id"])

    def _send(self, tar: Iterator[bytes]) -> None:
        for message in self.client.api.load_image(tar):
            if "error" in message:
                raise docker.errors.ImageLoadError(message["error"])

    def _find(self, image: Image) -> str | None:
        """The classic store names an image by its config, and the containerd store by its manifest."""
        for name in (image.id, image.digest):
            try:
                return str(self.client.api.inspect_image(name)["Id"])
            except ImageNotFound:
                continue
        return None

    def _known_layers(self, image: Image) -> int:
        """How many of the first layers may be left out. Only the classic store allows that."""
        if "containerd" in str(self.info.get("DriverStatus")):
            return 0
        wanted = [layer.diff_id for layer in image.layers]
        known = self.client.images.list(filters={"reference": "envbuild*"})
        chains = [found.attrs["RootFS"].get("Layers", []) for found in known]
        return max(
            (n for chain in chains for n in range(len(chain) + 1) if chain[:n] == wanted[:n]), default=0
        )


@contextmanager
def docker_errors() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        said = getattr(error, "explanation", None) or _root_cause(error)
        if "could not select device driver" in str(said) or "GPU vendor" in str(said):
            fix = "Install the NVIDIA Container Toolkit, or use --runner sandbox."
        else:
            fix = "Check `docker info`, and that the engine's disk has room."
        raise EnvbuildError(f"Docker failed: {said}", fix) from None


def _connect() -> tuple[docker.DockerClient, str]:
    if host := os.environ.get("DOCKER_HOST"):
        return docker.from_env(timeout=_CONNECT_TIMEOUT, use_ssh_client=True), host
    name = os.environ.get("DOCKER_CONTEXT")
    context = ContextAPI.get_context(name)
    if context is None:
        raise DockerException(f"there is no context {name!r}")
    host = str(context.Host)
    client = docker.DockerClient(host, tls=context.TLSConfig, timeout=_CONNECT_TIMEOUT, use_ssh_client=True)
    return client, host


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(getattr(error, "strerror", None) or error)
