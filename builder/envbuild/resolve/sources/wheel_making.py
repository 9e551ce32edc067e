"""Building a source's wheel, and finding one that was made from the same inputs before."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from packaging.utils import parse_wheel_filename

from envbuild.base import files
from envbuild.model.origin import BUILT, Origin
from envbuild.model.wheel import Wheel
from envbuild.resolve.sources import backend, upstream
from envbuild.resolve.sources.contents import contents_of
from envbuild.resolve.sources.needs import needs_nvcc, recipe_for
from envbuild.resolve.sources.source import Source
from envbuild.resolve.sources.toolset import Toolset, pins_of


class Made(NamedTuple):
    wheel: Wheel
    origin: Origin


@dataclass(frozen=True)
class Build:
    toolset: Toolset
    source: Source
    locked: Mapping[str, Wheel]
    """The set that the wheel must work with."""

    def result(self, previous: Made | None) -> Made:
        cache = self.toolset.session.cache
        if previous and self._is_current(previous):
            return previous
        folder = cache.entry("sources", f"{self._key}.builds")
        with cache.exclusive(folder.name):
            for made in self._stored(folder):
                if self._is_current(made):
                    return made
            torch = self.locked.get("torch")
            made = self.toolset.fetcher.once((self._key, torch, self.locked.get("numpy")), self._build)
            record = {"wheel": asdict(made.wheel), "tools": made.origin.tools, "inputs": made.origin.inputs}
            files.write(folder / f"{made.origin.inputs}.json", files.canonical_json(record))
        return made

    @property
    def _key(self) -> str:
        """All that is known to matter before the build."""
        profile, bare = self.toolset.session.profile, self.toolset.bare
        system = (profile.python, profile.hardware.arch.name, bare.system(profile).glibc, profile.base)
        recipe = recipe_for(profile, self.source.name)
        return files.fingerprint(self.source.identity, system, recipe.requires, recipe.apt, recipe.env)

    def _inputs(self, wheel: Wheel, tools: str) -> str:
        """Adds the pins on the tools that it took, and the libraries that it was built against."""
        names = {tool.partition("==")[0] for tool in tools.split() if "==" in tool}
        pins = pins_of(self.toolset.session.profile)
        libraries = {"torch"} if wheel.file.endswith("-any.whl") else {"torch", "numpy"}
        against = {name: self.locked[name].version for name in names & libraries & self.locked.keys()}
        on_tools = {name: str(pins[name]) for name in (names & pins.keys()) - {"torch", "numpy"}}
        return files.fingerprint(self._key, against, on_tools)[:16]

    def _is_current(self, made: Made) -> bool:
        is_cached = self.toolset.session.cache.file(made.wheel.sha256).exists()
        return is_cached and made.origin.inputs == self._inputs(made.wheel, made.origin.tools)

    def _stored(self, folder: Path) -> Iterator[Made]:
        for path in sorted(folder.glob("*.json")):
            record = json.loads(path.read_bytes())
            yield self._made(Wheel(**record["wheel"]), record["tools"], record["inputs"])

    def _made(self, wheel: Wheel, tools: str, inputs: str) -> Made:
        source = self.source
        return Made(
            wheel, Origin(source.name, source.kind, source.pin, source.address, BUILT, "", tools, inputs)
        )

    def _build(self) -> Made:
        source, session = self.source, self.toolset.session
        contents, recipe = contents_of(source), recipe_for(session.profile, source.name)
        if needs_nvcc(contents, recipe):
            raise upstream.no_toolchain(source)
        session.progress.note(f"Building a wheel of {source.name} from {source.label}")
        run = backend.run(self.toolset, source, contents, backend.WHEEL, list(self.locked.values()))
        if session.profile.hardware.gpu and recipe.nvcc is None and "CUDAExtension" in contents.setup_py:
            session.progress.note(f"{source.name} was built without its optional CUDA code")
        path = run.outcome.files("*.whl")[0]
        sha256, size = self.toolset.fetcher.adopt(path.as_uri())
        wheel = Wheel(source.name, str(parse_wheel_filename(path.name)[1]), path.name, size, sha256)
        named = [tool for tool in run.lock.wheels if tool.name in run.needs.names | {"torch", "numpy"}]
        debs = [deb for deb in run.lock.debs if deb.name in run.needs.apt]
        tools = " ".join(
            [*(f"{w.name}=={w.version}" for w in named), *(f"{d.name}={d.version}" for d in debs)]
        )
        return self._made(wheel, tools, self._inputs(wheel, tools))
