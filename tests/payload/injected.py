"""Each fault that the tests inject: which checks run, and exactly which of them must fail."""

from typing import NamedTuple

from payload.support import matching


class Injection(NamedTuple):
    faults: str
    runs: tuple[str, ...]
    fails: tuple[str, ...]
    says: str = ""


_LAYERS = ("kernel.*.forward", "kernel.*.eval")
_GRADIENTS = ("kernel.*.backward", "kernel.*.after-eval")
_TRAINING = ("job.classifier*", "job.causal", "job.new-head-8bit")

ON_ANY_DEVICE = [
    Injection("forward_scale", ("kernel.*", "job.generate-*"), (*_LAYERS, "job.generate-*"), "tolerance"),
    Injection("backward_scale", ("kernel.*",), _GRADIENTS, "input gradient"),
    Injection("dropped_gradient", ("kernel.*", *_TRAINING), (*_GRADIENTS, *_TRAINING), "no gradient"),
    Injection("nan", ("kernel.*", "job.causal"), (*_LAYERS, *_GRADIENTS, "job.causal"), "NaN"),
    Injection(
        "unquantized",
        ("kernel.*", "job.reload-*"),
        (*_LAYERS, *_GRADIENTS, "job.reload-*"),
        "not quantized",
    ),
    Injection(
        "quantize_scale optimizer_scale no_library",
        ("kernel.*.quantize", "kernel.library", "optimizer.*", "host.matmul"),
        ("kernel.*", "optimizer.*"),
    ),
    Injection(
        "loaded_scale saved_scale no_outlier_handling",
        ("job.re*", "job.load-pickle", "kernel.*.eval"),
        ("job.*", "kernel.int8.eval"),
        "tolerance",
    ),
    Injection("bad_host", ("host.*",), ("host.matmul", "host.reduction", "host.backward", "host.copy")),
]
ON_TWO_RANKS = Injection("unsynchronised_ranks", ("devices.*",), ("devices.*",))


def assert_caught(done, injection):
    assert set(done.failures) == matching(done.ids(), *injection.fails) != set()
    assert {name: reason for name, reason in done.failures.items() if injection.says not in reason} == {}
    assert (done.report["verdict"], done.status) == ("failed", 1)
