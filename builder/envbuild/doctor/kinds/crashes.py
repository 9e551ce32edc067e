"""Kernels and NVIDIA's libraries that fail on the card."""

import re
from collections.abc import Iterator

from envbuild.doctor.case import Case
from envbuild.doctor.kinds.binaries import nvidia_library, wheel_of
from envbuild.doctor.kinds.devices import card, first_leads, is_unfit, kernel_owner, named_owner, no_code
from envbuild.doctor.model import Confidence, Lead
from envbuild.doctor.names import USER
from envbuild.doctor.paste import Hit

_CRASH = (
    r"illegal memory access|illegal instruction was encountered|unspecified launch failure|misaligned address"
    r"|CUBLAS_STATUS_(?:EXECUTION_FAILED|INTERNAL_ERROR)|CUDNN_STATUS_(?:EXECUTION_FAILED|MAPPING_ERROR)"
)
_OTHER_CUDNN = (
    r"cuDNN version incompatibility|CUDNN_STATUS_SUBLIBRARY_\w+|Unable to load any of \{libcudnn"
    r"|unable to find an engine to execute|Loaded runtime CuDNN library|CUDNN_STATUS_VERSION_MISMATCH"
)
_LIBRARY_ERROR = (
    r"cu(?:blas|dnn|fft|solver|sparse|da) (?:runtime |driver )?error ?[:(]|cuDNN Frontend error|CU(?:BLAS|DNN"
    r"|FFT|SOLVER|SPARSE)_(?:STATUS|INTERNAL)_\w+"
)
# An extension's own check of a launch names its source file.
_LAUNCH_FAILED = r"Error .{5,80} at line \d+ in file \S+|CUDA error \(\S+:\d+\)|cuBLAS API failed with status"
_NO_HANDLE = r"CU(?:BLAS|DNN)_STATUS_(?:ALLOC_FAILED|NOT_INITIALIZED)|CUDNN_STATUS_INTERNAL"
# On a build that fits the card, a sign explains these.
_SIGNS = r"ncclUnhandledCudaError|unhandled CUDA error|PassManager::run failed|LLVM ERROR|ptxas fatal"
_REPLICAS = r"in replica \d+ on device|parallel/(?:data_parallel|parallel_apply)\.py"
ONE_GPU = 'Set os.environ["CUDA_VISIBLE_DEVICES"] = "0" before importing torch, or launch with torchrun.'


def leads(case: Case) -> Iterator[Lead]:
    unfit = is_unfit(case)  # A build without code for the card fails in many ways.
    readers = {
        _REPLICAS: _replicas,
        _CRASH: no_code if unfit else _crash,
        _LAUNCH_FAILED: _launch_failed,
        r"Floating point exception|SIGFPE": _floating_point,
        _NO_HANDLE: no_code if unfit else _handle,
        _OTHER_CUDNN: no_code if unfit else _cudnn,
        _LIBRARY_ERROR: no_code if unfit else _library_error,
    }
    return first_leads(case, {**readers, _SIGNS: no_code} if unfit else readers)


def _replicas(case: Case, hit: Hit) -> Lead | None:
    if case.paste.has("out of memory"):
        return None
    typical = case.paste.has(r"bitsandbytes|quant_state|[48].?bit|qlora|\bbnb\b|same device|StopIteration")
    cause = (
        "With several GPUs visible the model was wrapped in DataParallel, as Trainer does by itself. Its "
        "copies fail if the model is quantized, or already spread over cards by a device_map."
    )
    confidence: Confidence = "likely" if typical else "possible"
    check = "If it fails with one GPU too, the cause is the error under `Original Traceback`."
    return hit.lead("data-parallel", (USER, "transformers"), cause, ONE_GPU, "", confidence, check)


def _crash(case: Case, hit: Hit) -> Lead:
    check = "Run with CUDA_LAUNCH_BLOCKING=1 to find the real line, and look for Xid lines in `dmesg`."
    if package := kernel_owner(case, hit):
        cause = f"A kernel crashed while {case.facts.named(package)} was running."
        advice = "Check that the inputs are on the card that is current, and try its latest release:"
        command = case.upgrade(package)
        return hit.lead("kernel-crash", (package, USER), cause, advice, command, "possible", check)
    code = " ".join(case.paste.lines[hit.frames[-1].line : hit.line]) if hit.frames else ""
    copies = re.search(r"\.(?:cpu|cuda|to)\(|torch\.(?:ones|zeros|rand)", code)
    if copies and set(hit.packages) <= {"torch", USER}:
        cause = (
            "A plain torch operation crashed on the card. That points to the card or its driver, not to "
            "versions."
        )
        advice = "Test the card with `envbuild doctor --smoke`, and try the same code on another one."
        return hit.lead("failing-card", ("hardware", "driver"), cause, advice, check=check)
    cause = (
        "A kernel crashed. An index out of range or a tensor on another card does that, and so does a "
        "failing card."
    )
    advice = (
        "Run the same step on the CPU, which names a bad index. `envbuild doctor --smoke` tests the card."
    )
    return hit.lead("kernel-crash", (USER, "hardware"), cause, advice, "", "possible", check)


def _launch_failed(case: Case, hit: Hit) -> Lead | None:
    package = named_owner(case)
    if package is None:
        return None
    named = case.facts.named(package)
    cause = f"A kernel of {named} did not start: it does not suit {card(case)}, or these sizes."
    advice = "Do without that kernel, or use a release that knows the card:"
    return hit.lead("kernel-launch", (package, "gpu"), cause, advice, case.upgrade(package), "possible")


def _floating_point(case: Case, hit: Hit) -> Lead:
    cause = (
        "A native library divided by zero. An older cuBLAS does that on a card that it does not know, such "
        "as the H20."
    )
    advice = "Use a torch whose CUDA is 12.4 or later."
    check = "`python -X faulthandler` shows the line. It is this fault if that multiplies matrices."
    blames = (wheel_of(case, "nvidia-cublas"), "torch")
    return hit.lead("floating-point-trap", blames, cause, advice, "", "possible", check)


def _handle(case: Case, hit: Hit) -> Lead:
    cause = (
        "NVIDIA's library could not start. It is the first to notice a full card, or an earlier bad "
        "index such as a label or token id that is out of range."
    )
    advice = (
        "Lower the batch size, and check labels against num_labels and token ids against "
        "the embedding's size."
    )
    check = "On the CPU a bad index raises IndexError. `nvidia-smi` shows a full card."
    return hit.lead("library-handle", (USER,), cause, advice, "", "possible", check)


def _cudnn(case: Case, hit: Hit) -> Lead:
    return nvidia_library(case, hit, "nvidia-cudnn", "is of another version")


def _library_error(case: Case, hit: Hit) -> Lead:
    cause = (
        "One of NVIDIA's libraries failed. The causes are a size or dtype that it refuses, a torch that "
        "is older than the card, and a system copy that shadows torch's own."
    )
    advice = (
        "Try the step with small float32 inputs, then under `env -u LD_LIBRARY_PATH`, "
        "then with a newer torch."
    )
    check = "If `envbuild doctor --smoke` passes there, the environment is sound."
    blames = (USER, "torch", "system")
    return hit.lead("library-error", blames, cause, advice, "", "possible", check, "warning")
