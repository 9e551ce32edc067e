import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbuild.base.errors import UsageError
from envbuild.prove import own_code

SOURCE = """import os, numpy.linalg as la, sibling
from transformers import Trainer, AdamW as A
from peft import *
from mine.parts import x
from . import relative
try:
    import optional
except ImportError:
    pass
def later():
    import lazy
"""
EXPECTED = ["numpy.linalg", "peft", "transformers:AdamW", "transformers:Trainer"]


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data if isinstance(data, bytes) else data.encode())


@pytest.mark.parametrize("saved", [SOURCE, "\ufeff" + SOURCE, SOURCE.replace("\n", "\r\n")])
def test_only_the_unconditional_imports_of_others_code_count(tmp_path, saved):
    write(tmp_path, {"job/train.py": saved, "job/sibling.py": "", "src/mine/__init__.py": ""})
    write(
        tmp_path,
        dict.fromkeys(("tests/a.py", "env/b.py", "env/pyvenv.cfg", ".git/c.py", "setup.py"), "import no"),
    )
    write(tmp_path, {"template.py": "import {{ name }}", "binary.py": b"\xff\0"})
    assert own_code.targets([tmp_path]) == EXPECTED


def test_a_missing_path_and_too_many_names_are_refused(tmp_path):
    with pytest.raises(UsageError, match="gone does not exist"):
        own_code.targets([tmp_path / "gone"])
    write(tmp_path, {"a.py": "".join(f"import m{n}\n" for n in range(own_code.MAX_TARGETS + 1))})
    with pytest.raises(UsageError, match="more than 4000"):
        own_code.targets([tmp_path / "a.py"])


@given(
    st.sets(
        st.tuples(st.from_regex(r"pkg_[a-z]{1,5}(\.m[0-9])?", fullmatch=True), st.sampled_from(["", "N1"]))
    )
)
def test_every_statement_gives_its_target(tmp_path_factory, imports):
    file = tmp_path_factory.mktemp("code") / "a.py"
    file.write_text("".join(f"from {m} import {name}\n" if name else f"import {m}\n" for m, name in imports))
    assert own_code.targets([file]) == sorted(f"{m}:{name}" if name else m for m, name in imports)
