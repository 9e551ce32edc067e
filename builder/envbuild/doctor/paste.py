"""A paste as something to search: its lines, its exceptions and their frames."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, islice

from envbuild.doctor.model import Quote
from envbuild.doctor.names import PYTHON, data, package_of_path, packages_spoken_of
from envbuild.doctor.patterns import narrowed
from envbuild.doctor.text import clean_lines, plain

_MOST_HITS = 200
_MOST_DISTINCT = 4
_MESSAGE_LINES = 5
_NEAR = 4
_QUOTE_LENGTH = 240
# Python's frames, then those of IPython, Colab, rich and pytest, then a notebook's cell.
_FRAME = re.compile(
    r"(?:File |^(?=\S{1,300}\.py, line))(?P<a>[^,]{1,300}), ?line \d+"
    r"|(?<!\S)\[?(?P<b>[^\s\[]{1,300}\.pyc?)(?::\d+[,:]?|\])? in(?: [\w<]|$)"
    r"|^File (?P<c>[^:]{0,2}:?[^:]{1,300}\.py):\d+"
    r"|(?P<d>Cell In ?\[|<ipython-input-)"
)
_EXCEPTION = re.compile(
    r"(?<![\w.])(?<!raise )(?<!except )[\w.]{0,60}(?:[a-zA-Z]Error|Exception|NotFound|Failed)(?::|$)"
    r"|(?:^|: )(?:fatal )?error:|^ERROR!|CUDA error|^Killed|core dumped|Segmentation fault|SIGSEGV"
    r"|(?i:^(?:runtime )?error(?: during [\w ]{1,40})?:(?! pips dependency))|^Error .{5,80} at line \d"
    r"|: Assertion .{1,300} failed|^(?:[a-z_]{1,30}\.){1,5}[A-Z][a-z]\w{1,60}: "
)
# How people retell an error that they do not paste.
_RETOLD = re.compile(
    r"\b[A-Z]\w{1,30}(?:Error|Exception)\b"
    r"|(?i:\b(?:errors?|fail(?:s|ed|ure)|crash(?:es|ed)?|breaks|broken|bug|incompatible"
    r"|(?:could not|couldnt|cannot|cant|unable to) (?:load|import|install)"
    r"|(?:not|doesnt|longer) work\w*|seg(?:mentation )?fault)\b)"
)
# Source code in a traceback may name an exception that was not raised.
_ONLY_NAMES = re.compile(r"(?:^|[:>\d] )(?:from [\w.]+ import [\w, ()]+|except [\w., ()]+:|[A-Z]\w+Error,)$")
# A script's own checks and comments speak of faults that did not happen.
_CODE = re.compile(r"^(?:assert|raise|if|elif) |^(?:print|logg\w+\.\w+|warnings\.warn)\(|[=(].* # ")
_WARNING = re.compile(r"Warning: |\bWARN(?:ING)?\b|\bINFO\b")


@dataclass(frozen=True)
class Frame:
    line: int
    path: str
    package: str


@dataclass(frozen=True)
class Hit(Quote):
    """The line where a pattern matched."""

    match: re.Match[str]
    frames: tuple[Frame, ...]
    """The calls that led to this line, outermost first, without Python's own."""

    def __getitem__(self, group: int | str) -> str:
        return self.match[group] or ""

    @property
    def captured(self) -> str:
        """The first group that matched something."""
        return next(filter(None, self.match.groups()), "")

    @property
    def packages(self) -> list[str]:
        return owners(self.frames)


def owners(frames: Sequence[Frame]) -> list[str]:
    """Innermost first."""
    return list(dict.fromkeys(frame.package for frame in reversed(frames)))


class Paste:
    """Patterns are matched against one line of text without quotation marks, in either case."""

    def __init__(self, text: str) -> None:
        self._quotable: list[str] = []
        self.lines: list[str] = []
        self.exceptions: list[Quote] = []
        self._fatal: set[int] = set()
        self._frames: list[Frame] = []
        self._starts = [0]  # Of the stacks of calls
        self._survived: set[int] = set()
        self._read(clean_lines(text))
        self.flat = " ".join(self.lines)
        self.folded = self.flat.lower()
        self._offsets = [0, *accumulate(len(line) + 1 for line in self.lines)]

    @cached_property
    def retold(self) -> list[Quote]:
        """The lines that speak of a failure."""
        told = (n for n, line in enumerate(self.lines) if _RETOLD.search(line) and not _WARNING.search(line))
        failures = (number for number in told if number not in self._survived)
        return [self._quote(number) for number in islice(failures, _MOST_HITS)]

    def _read(self, cleaned: list[str]) -> None:
        folded = plain(" ".join(cleaned)).lower()
        ignored, survived, forgiven = (
            re.compile(narrowed("|".join(data("noise")[key]), folded) or "(?!)", re.IGNORECASE)
            for key in ("ignored", "survived", "survived_traceback")
        )
        left = 0  # Lines that the last exception's message may still take
        harmless = False  # Within a traceback that the program goes on from
        for shown in cleaned:
            line = plain(shown)
            if not line.strip("^~"):
                # A message may start on the line after its type.
                left = left if left and self.lines[-1].endswith(":") else 0
                continue
            if ignored.search(line):
                continue
            number = len(self.lines)
            self.lines.append(line)
            self._quotable.append(shown)
            if "Traceback (most" in line:
                self._starts.append(number)
                left = 0
                harmless = bool(number and forgiven.search(self.lines[number - 1]))
            elif frame := _FRAME.search(line):
                path = frame["a"] or frame["b"] or frame["c"] or "<cell>"
                self._leave_finished_stack(number)
                self._frames.append(Frame(number, path, package_of_path(path)))
                left = 0
            elif survived.search(line) or (harmless and _EXCEPTION.search(line)):
                self._survived.add(number)
                self._starts.append(number + 1)
                left = 0
                harmless = False
            elif _WARNING.search(line):
                left = 0
            elif _EXCEPTION.search(line) and not _ONLY_NAMES.search(line):
                if not left:
                    self._leave_finished_stack(number)
                self._fatal.add(number)
                if self._frames and self._frames[-1].line == number - 2:
                    self._fatal.add(number - 1)  # The statement that raised
                self.exceptions.append(self._quote(number))
                left = _MESSAGE_LINES
            elif left:
                self._fatal.add(number)
                left -= 1

    def has(self, pattern: str) -> bool:
        return any(self._matches(pattern))

    def find(self, pattern: str) -> Hit | None:
        return next(self.hits(pattern), None)

    def hits(self, pattern: str) -> Iterator[Hit]:
        """The distinct matches. Of equal ones, that in an exception, and then that with frames."""
        best: dict[str, Hit] = {}
        for match in islice(self._matches(pattern), _MOST_HITS):
            line = bisect_right(self._offsets, match.start()) - 1
            if _ONLY_NAMES.search(self.lines[line]):
                continue
            hit = Hit(**vars(self._quote(line, match)), match=match, frames=self.frames_before(line))
            best[match[0]] = max(best.get(match[0], hit), hit, key=_worth)
        return iter(sorted(best.values(), key=_worth, reverse=True)[:_MOST_DISTINCT])

    def subject(self, quote: Quote) -> str | None:
        """The package that a failure is about, by its message, or else by the lines around it."""
        numbers = range(max(0, quote.line - _NEAR), min(quote.line + _NEAR, len(self.lines)))
        near = " ".join(self.lines[number] for number in numbers if number not in self._survived)
        # Nearly every report names torch and numpy, whatever went wrong.
        around = [name for name in packages_spoken_of(near) if name not in ("torch", "numpy")]
        # A list of versions singles out none.
        listed = len(around) > 2 and len(re.findall(r"\d\.\d+\.\d", near)) > 2
        return next(chain(packages_spoken_of(self.lines[quote.line]), () if listed else around), None)

    def message(self, quote: Quote) -> str:
        """An exception's line, and the next if the message goes on there."""
        length = 2 if quote.line + 1 in self._fatal else 1
        return " ".join(self.lines[quote.line : quote.line + length])

    def frames_before(self, line: int) -> tuple[Frame, ...]:
        start = self._starts[bisect_right(self._starts, line) - 1]
        first, last = (bisect_right(self._frames, at, key=lambda f: f.line) for at in (start - 1, line))
        return tuple(frame for frame in self._frames[first:last] if frame.package != PYTHON)

    def _leave_finished_stack(self, line: int) -> None:
        if self.exceptions and self.exceptions[-1].line >= self._starts[-1]:
            self._starts.append(line)

    def _matches(self, pattern: str) -> Iterator[re.Match[str]]:
        if pattern := narrowed(pattern, self.folded):
            yield from re.finditer(pattern, self.flat, re.IGNORECASE)

    def _quote(self, line: int, match: re.Match[str] | None = None) -> Quote:
        last = bisect_right(self._offsets, match.end() - 1) - 1 if match else line
        text = " ".join(self._quotable[line : last + 1])
        if len(text) > _QUOTE_LENGTH:
            start = max(0, match.start() - self._offsets[line] - 100) if match else 0
            end = start + _QUOTE_LENGTH
            text = ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")
        fatal = not self._fatal.isdisjoint((line, last))
        is_code = not fatal and bool(_CODE.search(self.lines[line]))
        return Quote(line, text, fatal, survived=line in self._survived or is_code)


def _worth(hit: Hit) -> tuple[bool, bool, bool]:
    return hit.fatal, not hit.survived, bool(hit.frames)
