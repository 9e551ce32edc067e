"""The packages of the stack import, with the parts of them that the jobs use."""

from __future__ import annotations

import importlib
from importlib import metadata

from ..context import Context
from ..inventory import LAZY_PARTS


def imports(context: Context, name: str) -> None:
    module = importlib.import_module(name)
    for part in LAZY_PARTS.get(name, ()):
        getattr(module, part)
    # bitsandbytes has a __version__ only from 0.42.
    context.details["version"] = str(getattr(module, "__version__", None) or metadata.version(name))
