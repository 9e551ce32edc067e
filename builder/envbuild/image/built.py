"""An image that is ready to run, whichever builder made it."""

from dataclasses import dataclass

from envbuild.image.plan import Plan
from envbuild.oci.model import Image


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
