"""Writing and reading `lock.toml`."""

import random
from dataclasses import replace

from envbuild.base import locations
from envbuild.compat import Note
from envbuild.model import lock_file
from envbuild.model.repair import Repair

CHARACTERS = [*map(chr, range(128)), "é", "\u2028", "\U0001f600", '"""', "\\e"]


def test_the_shipped_locks_are_written_as_they_are():
    paths = list(locations.shipped("images").glob("*/lock.toml"))
    assert paths
    for path in paths:
        lock, text = lock_file.read(path)
        assert lock_file.dumps(lock) == text


def test_any_text_of_a_note_or_a_repair_comes_back(tmp_path):
    chance = random.Random(0)
    shipped = next(lock_file.shipped_locks())
    texts = ["".join(chance.choices(CHARACTERS, k=chance.randrange(12))) for _ in range(300)]
    notes = tuple(Note("torch", "rule", "limit", text) for text in texts)
    repairs = tuple(Repair("numpy", "held", "<=1.26", "2", "1.26", "", text) for text in texts)
    lock = replace(shipped, notes=notes, repairs=repairs)
    (tmp_path / "lock.toml").write_bytes(lock_file.dumps(lock).encode())
    assert lock_file.read(tmp_path / "lock.toml").lock == lock
