"""Projects' files, written on the spot and given to `init`."""

import textwrap
import tomllib
from pathlib import Path

import envbuild


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text).lstrip("\n"))


def init_from(files, source=None, **options):
    """Reads the first of the files, unless `source` is given. An earlier profile is replaced."""
    write(files)
    Path("profiles/mine.toml").unlink(missing_ok=True)
    hardware = {} if options.keys() & {"gpu", "cpu"} else {"gpu": "A100"}
    return envbuild.init("mine", source=source or next(iter(files)), **hardware, **options)


def named(profile):
    """The lines of `packages` as they were written, without those that were added for the suite."""
    lines = profile.path.read_text().splitlines()
    own = "\n".join(line for line in lines if "the smoke suite needs it" not in line)
    return tomllib.loads(own)["packages"]


def left_out(profile):
    return "\n".join(map(str, profile.left_out))
