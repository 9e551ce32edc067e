"""Writes docs/troubleshooting.md from the rules and the signs that `envbuild doctor` uses."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from envbuild.api.doctor import diagnose_text
from envbuild.compat import Rule, load_rules
from envbuild.doctor.fixes import PipFixes
from envbuild.doctor.names import all_signs

PAGE = Path(__file__).parent.parent / "docs" / "troubleshooting.md"
_OPENING = """\
# Troubleshooting

<!-- Written by `python tools/troubleshooting.py`. Change the rules, not this page. -->

Search this page for your error. One message can have several causes, so read every entry that has it.
[`envbuild doctor`](doctor.md) picks among them, and fits the fix to your versions."""
# Doctor works these out from the names in them, so its own answer is the entry.
_REASONED = (
    'File "/site-packages/diffusers/utils/hub_utils.py", line 1\n'
    "ImportError: cannot import name 'cached_download' from 'huggingface_hub'",
    "TypeError: SFTTrainer.__init__() got an unexpected keyword argument 'tokenizer'",
    "ImportError: flash_attn_2_cuda.so: undefined symbol: _ZN3c104cuda9SetDeviceEi",
    "ImportError: libcusparse.so.12: undefined symbol: __nvJitLinkComplete_12_4",
    "ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory",
    "OSError: libcuda.so.1: cannot open shared object file: No such file or directory",
    "ImportError: libc.so.6: version `GLIBC_2.32' not found",
    "RuntimeError: No CUDA GPUs are available",
    "The installed version of bitsandbytes was compiled without GPU support.",
    "RuntimeError: CUDA error: an illegal memory access was encountered",
    "RuntimeError: Caught RuntimeError in replica 0 on device 0.",
)


def page() -> str:
    rules = [rule for rule in load_rules().rules if rule.symptoms]
    parts = [
        _OPENING,
        "## Versions that do not work together",
        *map(_rule, rules),
        "## Missing names, libraries and devices",
        *_reasoned(),
        "## The machine, the model and the script",
        *map(_sign, all_signs()),
    ]
    return "\n\n".join(parts) + "\n"


def _entry(title: str, messages: Iterable[str], cause: str, **rows: str) -> str:
    items = [f"- **{label}:** {text}" for label, text in rows.items() if text]
    return "\n".join([f"### {title}", "", "```text", *messages, "```", "", cause, "", *items])


def _rule(rule: Rule) -> str:
    sets = (" with ".join(f"`{name}{span}`" for name, span in when.items()) for when in rule.when)
    where = ", ".join(f"{key} `{value}`" for key, value in rule.on.items())
    return _entry(rule.id, rule.symptoms, rule.cause, Versions="; ".join(sets), Where=where, Fix=rule.fix)


def _sign(sign: dict[str, Any]) -> str:
    fix = sign["fix"]
    if "install" in sign:
        fix += f" `{PipFixes().install(*sign['install'])}`"
    elif "upgrade" in sign:
        fix += f" `{PipFixes().upgrade(dict.fromkeys(sign['upgrade'], ''))}`"
    message = sign["example"].splitlines()[-1]
    return _entry(sign["id"], [message], sign["cause"], Fix=fix, Check=sign.get("tell_apart", ""))


def _reasoned() -> Iterator[str]:
    for text in _REASONED:
        found = diagnose_text(text).findings[0]
        fix = found.fix.replace(f"\n{found.command}", f" `{found.command}`") if found.command else found.fix
        yield _entry(found.kind, text.splitlines()[-1:], found.cause, Fix=fix, Check=found.tell_apart)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
