import pytest

from envbuild.doctor.fixes import PipFixes, ProfileFixes


@pytest.mark.parametrize(
    ("change", "command", "edit"),
    [
        (
            lambda fixes: fixes.install("torch==2.9.1", index="cu126", force=True),
            "pip install --force-reinstall torch==2.9.1 --index-url /mirror/cu126",
            'In the profile, put "torch==2.9.1" in `packages`, and set cuda = "12.6" under [hardware].',
        ),
        (
            lambda fixes: fixes.upgrade({"peft": "<0.22"}, "torch==2.9.1"),
            "pip install --upgrade 'peft<0.22' torch==2.9.1",
            "envbuild lock mine --upgrade-package=peft",
        ),
        (lambda fixes: fixes.reinstall("peft"), "pip install --force-reinstall --no-deps peft", ""),
        (lambda fixes: fixes.reinstall("peft", dependencies=True), "pip install --force-reinstall peft", ""),
        (lambda fixes: fixes.chain("", fixes.uninstall("peft")), "pip uninstall -y peft", ""),
    ],
)
def test_a_change_as_a_command_and_as_an_edit(change, command, edit, monkeypatch):
    monkeypatch.setenv("ENVBUILD_TORCH_INDEX", "/mirror")
    assert change(PipFixes()) == command
    assert change(ProfileFixes(profile="mine")) == edit
