"""How a command ends."""

import sys
from typing import Any

from envbuild.base.errors import EnvbuildError

Outcome = tuple[int, dict[str, Any]]
"""An exit status, and what `--json` prints."""


def complain(error: EnvbuildError) -> dict[str, Any]:
    """Prints the error, and returns it as JSON."""
    print(f"error: {error}", file=sys.stderr)
    return {"error": {"cause": error.cause, "fix": error.fix}}
