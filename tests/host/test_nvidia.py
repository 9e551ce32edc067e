import pytest

from envbuild.host import nvidia
from envbuild.host.nvidia import Card


@pytest.mark.parametrize(
    ("script", "cards", "complaint"),
    [
        ("echo 'Tesla T4, 580.82.07, 7.5'", [Card("Tesla T4", "580.82.07", "7.5")], ""),
        ("case $1 in *cap*) exit 2;; esac; echo 'Tesla T4, 470.1'", [Card("Tesla T4", "470.1")], ""),
        ("echo 'No devices were found'; exit 6", [], "No devices were found\n"),
    ],
)
def test_cards_of_a_new_an_old_and_a_broken_driver(tmp_path, monkeypatch, script, cards, complaint):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert nvidia.cards() == (cards, complaint)


@pytest.mark.parametrize(
    ("visible", "names"),
    [("1", "L4"), ("1,0", "L4 T4"), ("GPU-b", "L4"), ("0,-1,1", "T4"), ("2", ""), ("", ""), (None, "T4 L4")],
)
def test_the_cards_that_cuda_would_see(monkeypatch, visible, names):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    cards = [Card("T4", "580", "7.5", "GPU-a1"), Card("L4", "580", "8.9", "GPU-b2")]
    assert [card.name for card in nvidia.visible(cards)] == names.split()
