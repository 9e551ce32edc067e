"""Pasted text, cut to a bounded size and freed of markup and credentials."""

import html
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from envbuild.base.errors import redact
from envbuild.reports.model import printable

MAX_LINE = 2000
_ENDS = 100_000
_MIDDLE = 60_000
_LINES_BEFORE = 40
_LINES_AFTER = 4
_FAILURE = re.compile(r"Error\b|Exception\b|error:|Killed|Xid|core dumped|undefined symbol")
_FACT = re.compile(
    r"[tT]orch|transformers|bitsandbytes|accelerate|peft|triton|[nN]um[pP]y|nvidia|NVIDIA|CUDA|GPU|NCCL|"
    r"Python|Warning|WARN|ERROR"
)
_DIGITS = str.maketrans("", "", "0123456789")

_MARKUP = (
    (r"(?:\x1b|␛|\ufffd|\\x1b|\\u001b|\\033|\^\[)\[[0-9;?]{0,30}[A-Za-z]|\[\d{1,2}(?:;\d{1,3}){0,6}m", ""),
    (r"[\u200b-\u200f\u2060\ufeff\u00ad®™]", ""),
    (r"[\u2018\u2019]", "'"),
    (r"[\u201c\u201d]", '"'),
    (r"[\u2010-\u2012\u2212]", "-"),
    (r"(?<!\S)[\u2013\u2014](?=[a-z])", "--"),
    (r"[\u2500-\u259f|\u00a0\t❱]", " "),
    # Chinese and Japanese put no space around a quoted message, and have their own colon and comma.
    (r"\uff1a", ": "),
    (r"(?<=[!-~])(?=[\u3000-\u9fff\uff01-\uff5e])|(?<=[\u3000-\u9fff\uff01-\uff5e])(?=[!-~])", " "),
    (r"\r\n?|<br ?/?>|</?(?:pre|code|p|details|summary)>", "\n"),
    (r"(?<=[a-z]Error) :", ":"),
    (r"\]\(https?://[^\s)]{0,300}\)", "]"),
    (r"\*\*(?=\w[^*\n]{0,60}\*\*)([^*]+)\*\*", r"\1"),
)
_WINDOWS_PATH = re.compile(r"(?:\b[A-Za-z]:|~|\b[Ll]ib|-packages)\\[^\"\n]{1,300}")
_BREAK = re.compile(
    r"(?=(?:Original )?Traceback \(most|File \"|\[(?:pip3?|conda)\] |GPU \d+: )"
    r"|(?<=[\s)])(?=(?:[a-z_]{1,30}\.){0,4}[A-Z]\w{0,40}(?:Error|Exception): )"
)

_SECRET_NAME = (
    r"(?:token|secret|passw(?:or)?d|pwd|api[_-]?key|access[_-]?key|_key|credentials?|authorization)"
)
_SECRETS = (
    r"(?s)(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----).*?(?:-----END|\Z)",
    r"()(?:hf_(?=[a-z]{0,40}[A-Z0-9]|[a-z]{20})|api_org_|gh[pousr]_|github_pat_|glpat-|pypi-Ag|xox[a-z]-|"
    r"(?<![a-z])sk-|nvapi-|AKIA|ASIA|AIza|eyJ)[\w.-]{8,}",
    r"(?i)(\b(?:bearer|basic) )[\w.~+/=-]{8,}",
    rf"(?i)({_SECRET_NAME}[\"']? ?[=:] ?)(?:\"[^\"\n]{{1,200}}\"|'[^'\n]{{1,200}}'|[^\s,)]+)",
    rf"(?i)(--[\w-]{{0,20}}{_SECRET_NAME} |\blogin[ (][\"']?(?!-))[^\s,)]{{6,}}",
    r"(?i)(\b(?:token|password|key) (?:is )?[\"']?)(?=[\w-]{0,40}\d)[\w.+/=-]{8,}",
)
_LONG_WORD = re.compile(r"(?<!\w)(?!_+Z)\w{28,}")  # _Z starts a C++ symbol.


def condense(stream: TextIO) -> str:
    """A short text whole. Of a long one, both ends, and each distinct failure and fact in between."""
    head = stream.read(_ENDS)
    failures, facts = _Keeper(), _Keeper()
    before: deque[tuple[int, str]] = deque(maxlen=_LINES_BEFORE)
    tail: deque[tuple[int, str]] = deque()
    size = after = 0
    for entry in enumerate(iter(lambda: stream.readline(MAX_LINE), "")):
        line = entry[1]
        tail.append(entry)
        size += len(line)
        while size > _ENDS:
            size -= len(tail.popleft()[1])
        before.append(entry)
        if _FAILURE.search(line) and failures.is_new(line):
            while before:
                failures.keep(before.popleft())
            after = _LINES_AFTER
        elif after:
            failures.keep(entry)
            after -= 1
        elif _FACT.search(line) and facts.is_new(line):
            facts.keep(entry)
    kept = dict(chain(failures, facts, tail))
    return head + "".join(("\n" if n and n - 1 not in kept else "") + kept[n] for n in sorted(kept))


class _Keeper:
    """Holds the first and the last of the numbered lines that it is given."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._first: list[tuple[int, str]] = []
        self._last: deque[tuple[int, str]] = deque()
        self._size = 0

    def is_new(self, line: str) -> bool:
        """Lines that differ only in their numbers, such as steps and ranks, count as one."""
        known = len(self._seen)
        self._seen.add(hash(line.translate(_DIGITS)))
        return len(self._seen) > known

    def keep(self, entry: tuple[int, str]) -> None:
        self._size += len(entry[1])
        part = self._first if self._size < _MIDDLE / 2 and not self._last else self._last
        part.append(entry)
        while self._size > _MIDDLE:
            self._size -= len(self._last.popleft()[1])

    def __iter__(self) -> Iterator[tuple[int, str]]:
        return chain(self._first, self._last)


def without_secrets(text: str) -> str:
    text = redact(text)
    for pattern in _SECRETS:
        text = re.sub(pattern, r"\1[hidden]", text)
    return _LONG_WORD.sub(lambda word: "[hidden]" if _is_random(word[0]) else word[0], text)


def _is_random(word: str) -> bool:
    """Long names, such as DebertaV2ForSequenceClassification, are made of words."""
    longest = max(word.split("_"), key=len)
    spelled = sum(map(len, re.findall(r"(?<![a-z])[A-Z]?[a-z]{2,15}(?![a-z])", longest)))
    return len(longest) >= 28 and (spelled < 0.7 * len(longest) or len(re.findall(r"\d+", longest)) > 2)


def clean_lines(text: str) -> list[str]:
    """The lines as the programs printed them, as far as that can be restored."""
    text = re.sub(r"&(?:quot|amp|lt|gt|nbsp|apos|#x?\w{2,4});", lambda match: html.unescape(match[0]), text)
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)
    if re.search(r"call last\):\\n", text):  # A traceback inside a JSON log.
        text = text.replace("\\\\", "/").replace("\\n", "\n")
    text = _WINDOWS_PATH.sub(lambda match: re.sub(r"\\+", "/", match[0]), text)
    text = re.sub(r"\\([_*\[\]<>#`~.+=!()'\"-])", r"\1", text)
    text = _BREAK.sub("\n", without_secrets(printable(text)))
    lines = (" ".join(line.split()) for line in text.split("\n"))
    return [line[at : at + MAX_LINE] for line in lines for at in range(0, len(line) or 1, MAX_LINE)]


def plain(line: str) -> str:
    """Without quotation marks, which forums and people change or drop."""
    return " ".join(re.sub("[`'\"]", "", line).split())
