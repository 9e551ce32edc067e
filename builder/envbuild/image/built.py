"""An image that is ready to run, whichever builder made it."""

from dataclasses import dataclass
from pathlib import Path

from envbuild.base import files
from envbuild.base.progress import Progress
from envbuild.image.plan import Plan
from envbuild.oci.archive import archive
from envbuild.oci.model import Image
from envbuild.oci.store import LayerStore


@dataclass(frozen=True)
class Built:
    plan: Plan
    id: str
    tag: str
    image: Image | None
    """None for an image that Docker built, which only the engine has."""
    reference: str | None = None
    """Its name in a registry, by digest, for nodes that pull it."""

    @classmethod
    def of(cls, plan: Plan, image: Image, reference: str | None = None) -> "Built":
        return cls(plan, image.id, plan.tag, image, reference)

    def save(self, path: Path, store: LayerStore, progress: Progress) -> None:
        """Writes a tar that Docker and OCI tools read."""
        with files.replacing(path) as file:
            if self.image:
                file.writelines(archive(self.image, self.tag, store, progress))
                return
            from envbuild.image.engine import Engine, docker_errors

            with Engine() as engine, docker_errors():
                file.writelines(engine.client.api.get_image(self.tag))
