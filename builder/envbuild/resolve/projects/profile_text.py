"""The text of a first profile."""

import textwrap

import tomlkit
from tomlkit.items import Array, Table

from envbuild.base.packages import requirement_name
from envbuild.model.profile import CPUS, Hardware
from envbuild.resolve.projects.settle import Settled

SCHEMA = "profile.schema.json"
_FOR_THE_SUITE = ("torch", "bitsandbytes")
_WIDTH = 108


def profile_text(settled: Settled, python: str, said: list[str]) -> str:
    """`said` is what the user was told, in lines that are safe to show."""
    document = tomlkit.parse(f"#:schema ./{SCHEMA}\n")

    def paragraph(*comments: str) -> None:
        document.add(tomlkit.nl())
        for comment in comments:
            for line in textwrap.wrap(
                comment, _WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            ):
                document.add(tomlkit.comment(line))

    document["description"] = str(settled.hardware)
    document["python"] = python
    if said:
        paragraph(*said)
    paragraph("Leave versions open where you can: the lock takes the newest that work together.")
    document["packages"] = _packages(settled.packages)
    if settled.constraints:
        paragraph("These limit versions, and add no package. Remove a line to let its package move.")
        document["constraints"] = _array(settled.constraints)
    if settled.imports:
        paragraph("Your own code. What it imports from the locked packages must work in the image.")
        document["imports"] = settled.imports
    document.add(tomlkit.comment('apt = ["git"]'))
    document["hardware"] = _hardware(settled.hardware)
    return tomlkit.dumps(document) + '\n# [env]\n# TOKENIZERS_PARALLELISM = "false"\n'


def _array(lines: list[str]) -> Array:
    array = tomlkit.array()
    array.extend(lines)
    return array.multiline(True)


def _packages(lines: list[str]) -> Array:
    array = _array(lines)
    named = set(map(requirement_name, array))
    for name in _FOR_THE_SUITE:
        if name not in named:
            array.add_line(name, comment="added, since the smoke suite needs it")
    return array


def _hardware(hardware: Hardware) -> Table:
    table = tomlkit.table()
    if hardware.gpu:
        table.update(gpu=hardware.gpu.name, count=hardware.count)
        table["count"].comment("the fewest that a machine must have")
        for key, value, example, about in (
            ("cuda", hardware.cuda, "12.8", "follows from gpu and driver if left out"),
            ("driver", hardware.driver, "570", "the oldest driver that must work"),
        ):
            if value:
                table[key] = tomlkit.string(value).comment(about)
            else:
                table.add(tomlkit.comment(f'{key} = "{example}" # {about}'))
    if hardware.cpu != Hardware.cpu or not hardware.gpu:
        table["cpu"] = tomlkit.string(hardware.cpu).comment(f"one of {', '.join(CPUS)}")
    return table
