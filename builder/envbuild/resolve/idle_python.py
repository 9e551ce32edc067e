"""An interpreter that tells uv about itself and runs nothing else.

With it and no build isolation, uv can weigh sdists but cannot run their code on this machine.
"""

import shlex
import sys
from pathlib import Path

from envbuild.base import files
from envbuild.base.cache import Cache

_SCRIPT = """#!/bin/sh
case "$1 $2 $3 $4" in
"-I -B -c import sys; sys.path = "*"; from python.get_interpreter_info import main; main()")
    exec {python} -I -B -c "import sys; sys.executable = sys._base_executable = sys.argv[1]; $4" "$0" ;;
esac
echo "envbuild runs no package's code outside the sandbox." >&2
exit 1
"""


def idle_python(cache: Cache) -> Path:
    """Its path stays the same, so that uv remembers its answer."""
    script = _SCRIPT.format(python=shlex.quote(sys.executable))
    folder = cache.entry("sources", files.fingerprint(script, sys.version))
    if not (folder / "python").exists():
        draft = cache.scratch()
        (draft / "python").write_text(script, encoding="utf-8")
        (draft / "python").chmod(0o755)
        draft.chmod(0o755)
        cache.publish(draft, folder)
    return folder / "python"
