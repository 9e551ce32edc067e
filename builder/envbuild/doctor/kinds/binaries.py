"""Compiled code that does not load: a missing symbol, operator or shared library."""

import re
from collections.abc import Iterator

from envbuild.base.packages import is_nvidia_wheel
from envbuild.doctor.case import Case
from envbuild.doctor.model import Confidence, Lead
from envbuild.doctor.names import (
    PYTHON,
    USER,
    known_packages,
    owner,
    package_named,
    package_of_module,
    package_of_path,
    packages_in,
)
from envbuild.doctor.paste import Hit
from envbuild.doctor.repair import companions

_FILE = r"(?<!\S)(\S{1,400}\.so[\d.]*)"
_NAME = r"(?<![\w.+-])(lib[\w.+-]{1,80}\.so[\d.]*+|cu\w{1,40}\.dll)"
_UNSHADOW = "Run it without the system's CUDA libraries: `env -u LD_LIBRARY_PATH python ...`."
_WHICH_COPY = (
    '`LD_DEBUG=libs python -c "import torch" 2>&1 | grep "calling init"` shows which copies are loaded.'
)


def leads(case: Case) -> Iterator[Lead]:
    paste = case.paste
    package: str | None
    for hit in paste.hits(
        rf"(?:{_FILE}: )?(?:undefined symbol:?|symbol(?= \w+,? version \S+ not defined)"
        r"|Symbol not found:(?= _)|Cannot load symbol) (\w+)"
    ):
        yield _symbol(case, hit, hit[1], hit[2])
    for hit in paste.hits(
        r"operator (\w+)::\w+ does not exist|_OpNamespace (\w+) object has no|No such operator (\w+)::"
        r"|Could not find the operator (\w+)::"
    ):
        yield _extension(case, hit, _loader(hit, hit.captured), "did not register its operators", "certain")
    for hit in paste.hits(r"Could not run (torch\w+)::\w+ with arguments from the CUDA backend"):
        yield _extension(case, hit, package_named(hit[1]), "has no CUDA operators", "certain")
    for hit in paste.hits(
        r"\b(xformers|torchvision|torchaudio|torchao)\W{1,3}(?:cant load C\+\+|wasnt buil[dt] with CUDA)"
        r"|PyTorch and (torch\w+) were compiled with different CUDA"
        r"|Extension for PyTorch\*? needs to work with PyTorch|Couldnt load custom C\+\+ ops"
        r"|torchvision\.\w+ .{0,40}not compiled"
    ):
        unnamed = "ipex" if hit[0].lower().startswith("extension") else "torchvision"
        package = package_named(hit.captured or unnamed)
        yield _extension(case, hit, package, "says that it does not fit", "certain")
    for hit in paste.hits(
        rf"{_NAME}(?:: cannot open shared object"
        r"|\S{0,9} (?:is )?not found (?:in (?:the system|any env)|or cannot))"
        rf"|(?:Could not load (?:dynamic )?library|failed to open|Could not locate) {_NAME}"
        r"(?!\S* Error: \S+ undefined)"
    ):
        yield _library(case, hit, hit.captured.rstrip("."))
    for hit in paste.hits(
        rf"{_FILE}: (?:file too short|invalid ELF header|file not recognized|wrong ELF class)"
    ):
        holder = _loader(hit, hit[1]) if "-packages" in hit[1] else None
        cause = f"{hit[1].rpartition('/')[2]} is damaged, or is for another processor."
        command = case.reinstall(holder) if holder and holder in known_packages() else ""
        advice = "Free some disk, and install it again."
        yield hit.lead("damaged-install", (holder, "system"), cause, advice, command)
    for hit in paste.hits(r"version (GLIBC|GLIBCXX|CXXABI)_([\d.]+) not found(?: \(required by (\S+)\))?"):
        yield _c_library(case, hit)
    for hit in paste.hits(
        r"(?:Could not|Failed to|Unable to) load (?:this library: \S{0,200}?)?lib(torch(?:codec|audio|ao"
        r"|text))"
    ):
        yield _extension(case, hit, package_named(hit[1]), "cannot load its library")
    for hit in paste.hits(r"Failed to load image Python extension"):
        if not paste.exceptions:  # Only a warning: an exception after it has its own cause.
            yield _extension(case, hit, "torchvision", "cannot load its library")
    for hit in paste.hits(
        r"(?:Could not load this library:|Could not find module) (\S{1,300}-packages/\S{1,200})"
    ):
        yield _extension(case, hit, package_of_path(hit[1]), "cannot load its library")
    for hit in paste.hits(
        r"\w\(\): incompatible function arguments|\w::\w+\(\) (?:expected at most|is missing value for)"
    ):
        if package := _loader(hit):
            yield _extension(case, hit, package, "cannot load a routine with the arguments that it passes")
    for hit in paste.hits(
        r"CUDA extension (?:is )?not installed|kernels could not be loaded"
        r"|(?-i:Not) compiled with (?:GPU|CUDA)|SM\d+ kernel is not available"
        r"|implementation for device cuda:\d not found|name (?:_C|\w+_cuda\w*) is not defined"
    ):
        yield _extension(case, hit, _loader(hit), "cannot load its kernels")
    for hit in paste.hits(
        r"(?:THC|ATen|c10|torch)/[\w/]+\.c?u?h:? No such file|error: [^:]{0,80}\b(?:at|c10)::"
    ):
        cause = f"The extension's source was written for another version than {case.facts.named('torch')}."
        advice = "Build a release of it from the time of this torch, or use the torch that it names."
        yield hit.lead("extension-source", ("torch", USER), cause, advice)
    for hit in paste.hits(r"DLL load failed while importing (\w+)"):
        package = _loader(hit, hit[1])
        if package not in (None, "torch"):
            yield _extension(case, hit, package, "cannot load its DLL")


def _extension(
    case: Case, hit: Hit, package: str | None, symptom: str, confidence: Confidence = "likely"
) -> Lead:
    """A package that was compiled against another torch than the installed one.

    That is never certain of a library that merely fails to load: one of the system's may be missing.
    """
    named = case.facts.named
    cause = (
        f"{named(package or 'A compiled extension')} {symptom}: it was built for another "
        f"version or CUDA build of torch than the installed {named('torch')}."
    )
    if package is None:
        return hit.lead("extension-build", ("torch",), cause, "Rebuild or reinstall the extension.")
    advice = "Install the build that is made for this torch, or remove the package if you do not use it."
    if package in (*companions(), "xformers", "vllm") and not package.startswith("intel"):
        command = case.matching_companion(package)
    elif package in companions():
        command = case.install(f"{package}=={case.torch.major}.{case.torch.minor}.*") if case.torch else ""
    else:
        command = case.fixes.rebuild(package)
    return hit.lead("extension-build", (package, "torch"), cause, advice, command, confidence)


def _loader(hit: Hit, file: str = "") -> str | None:
    """The package whose compiled code it is."""
    if "-packages" in file:
        return package_of_path(file)
    stem = package_of_module(file.rpartition("/")[2])
    if stem in known_packages():
        return stem
    named = [] if hit.frames else packages_in(hit.text)
    return next((name for name in (*hit.packages, *named) if name not in ("torch", USER)), None)


def _wheels(case: Case, library: str) -> list[str]:
    return [name for name in case.facts.packages if re.fullmatch(rf"{library}(-cu\d+)?", name)]


def wheel_of(case: Case, library: str) -> str:
    named = case.paste.find(r"lib(?:cublas|cudart)\w{0,2}\.so\.(1[1-9])")  # These carry CUDA's major version.
    cuda = case.stack.cuda or (named[1] if named else "12")
    return next(iter(_wheels(case, library)), f"{library}-cu{cuda[:2]}")


def _symbol(case: Case, hit: Hit, file: str, symbol: str) -> Lead:
    provider = owner("binaries", symbol)
    caller = _loader(hit, file)
    if "libbitsandbytes" in file and not provider:
        return cpu_bitsandbytes(case, hit)
    if provider and is_nvidia_wheel(provider):
        return nvidia_library(case, hit, provider, f"lacks {symbol}")
    if provider == "driver":
        cause = (
            f"The NVIDIA driver's library lacks {symbol}: it is older than the code that calls it, or a stub."
        )
        advice = "Update the driver, and keep the toolkit's stubs and compat folders out of LD_LIBRARY_PATH."
        return hit.lead("driver-library", ("driver",), cause, advice)
    if provider == "mkl":
        cause = f"This build of torch needs {symbol}, which the installed MKL no longer has."
        return hit.lead("missing-symbol", ("mkl", "torch"), cause, "", 'conda install "mkl<2024.1"')
    if provider == PYTHON:
        cause = f"{caller or 'An extension'} was compiled for another version of Python."
        command = case.reinstall(caller) if caller else ""
        return hit.lead("missing-symbol", (caller or "system",), cause, "", command)
    other_torch = r"libtorch/lib\b.{0,40}LD_LIBRARY_PATH|LD_LIBRARY_PATH\S{0,200}libtorch/lib\b"
    if caller == "torch" or (provider == "torch" and case.paste.has(other_torch)):
        cause = (
            f"The libraries of {case.facts.named('torch')} do not fit each other: another copy is mixed in."
        )
        advice = (
            "Take any other libtorch out of LD_LIBRARY_PATH, remove conda's copy if pip has one too, then:"
        )
        command = case.reinstall("torch")
        return hit.lead("damaged-install", ("torch", "system"), cause, advice, command, check=_WHICH_COPY)
    if provider == "torch" or (symbol.startswith("_Z") and caller in known_packages()):
        return _extension(case, hit, caller, "needs a symbol that torch does not have", "certain")
    library = file.rpartition("/")[2] or "A library"
    cause = f"{library} needs {symbol[:60]}, and the library that was loaded lacks it."
    return hit.lead("missing-symbol", (caller, "system"), cause, _UNSHADOW, "", "possible", _WHICH_COPY)


def cpu_bitsandbytes(case: Case, hit: Hit) -> Lead:
    facts = case.facts
    cause = f"{facts.named('bitsandbytes')} loaded its CPU library, which lacks the GPU routines"
    check = "`python -m bitsandbytes` shows whether it saw no GPU, or had no library for torch's CUDA."
    if case.stack.cpu_only and facts.gpu:
        command = case.other_torch(lambda other: bool(other.cuda))
        cause += ", because torch is a CPU build."
        return hit.lead("cpu-build", ("torch", "bitsandbytes"), cause, "", command)
    blames = ("bitsandbytes",) if facts.gpu else ("bitsandbytes", "gpu")
    cause += "." if facts.gpu else ": either the process sees no GPU, or this release does not know its CUDA."
    advice = "Run where a GPU is visible. Late releases know more CUDA versions, and also train on a CPU:"
    return hit.lead("bitsandbytes-cpu", blames, cause, advice, case.upgrade("bitsandbytes"), check=check)


def nvidia_library(case: Case, hit: Hit, library: str, symptom: str) -> Lead:
    """Another copy of an NVIDIA library than the one that torch was built with."""
    wheels = _wheels(case, library)
    short = library.removeprefix("nvidia-")
    cause = f"The {short} library that was loaded {symptom}"
    restore = case.reinstall("torch", dependencies=True)
    if len(wheels) > 1:
        cause += f": {' and '.join(wheels)} are both installed, and one overwrote the other."
        command = case.fixes.chain(case.fixes.uninstall(*wheels), restore)
        return hit.lead("mixed-nvidia", wheels, cause, "", command, "certain")
    stem = short.removeprefix("cuda-")
    if outside := case.paste.find(rf"(?<!\S)(?!\S*-packages)/\S{{1,200}}/lib{stem}\S*: undefined"):
        path = outside[0].partition(":")[0]
        cause += f": it is the system's copy, {path}, and not the one that torch brings."
        return hit.lead("shadowed-library", ("system",), cause, _UNSHADOW, "", "certain", _WHICH_COPY)
    cause += (
        ", so it is not the one that torch was built with. Either a system copy on LD_LIBRARY_PATH shadows "
        "the wheel's, or another package replaced the wheel."
    )
    advice = f"{_UNSHADOW} If that does not help, restore torch's own libraries:"
    blames = ("system", wheel_of(case, library), "torch")
    command = restore if case.torch else ""
    return hit.lead("shadowed-library", blames, cause, advice, command, check=_WHICH_COPY)


def _library(case: Case, hit: Hit, file: str) -> Lead:
    provider = owner("binaries", file)
    caller = _loader(hit)
    named = case.facts.named
    if provider == "driver":
        cause = f"{file} comes with the NVIDIA driver, and this process cannot find it."
        advice = (
            "In a container, start it with `--gpus all`. On a host, install the driver and run `ldconfig`."
        )
        return hit.lead("no-driver", ("driver", "system"), cause, advice)
    if provider == "torch" and (caller or not hit.frames):
        return _extension(case, hit, caller, f"needs {file}, which this torch does not have", "certain")
    if "bitsandbytes" in file or ((caller == "bitsandbytes" or case.paste.has("CUDA SETUP")) and provider):
        cause = f"{named('bitsandbytes')} cannot load {file}: it chose a CUDA that is not installed."
        advice = (
            "Unset BNB_CUDA_VERSION, so that it follows torch, and use a release that knows torch's CUDA:"
        )
        command = case.upgrade("bitsandbytes")
        return hit.lead("bitsandbytes-cuda", ("bitsandbytes", "system"), cause, advice, command)
    if provider and caller and is_nvidia_wheel(provider):
        cause = f"{named(caller)} needs {file}, so it was built for another CUDA than the installed one."
        command = case.matching_companion(caller) if caller in companions() else ""
        advice = f"Install the build of {caller} for torch's CUDA, or a torch for the CUDA that it needs."
        return hit.lead("extension-build", (caller, "torch", "system"), cause, advice, command)
    if provider:
        wheel = wheel_of(case, provider) if is_nvidia_wheel(provider) else provider
        cause = f"{file} is missing. It comes with the packages that torch depends on, for one CUDA version."
        command = case.reinstall("torch", dependencies=True)
        check = "If another package than torch asks for it, that one is built for another CUDA."
        blames = ("torch", wheel, "system")
        return hit.lead("missing-library", blames, cause, "Restore them:", command, check=check)
    cause = f"The system has no {file}" + (f", which {caller} needs." if caller else ".")
    advice = f"Install the system package that has it (`apt-file search {file}`); in a profile, under `apt`."
    return hit.lead("missing-library", ("system",), cause, advice)


def _c_library(case: Case, hit: Hit) -> Lead:
    caller = _loader(hit, hit[3])
    who = case.facts.named(caller or "A library")
    if hit[1].upper() == "GLIBC":
        cause = f"{who} was compiled for glibc {hit[2]}, and the system's is older."
        advice = (
            "Use a newer system or an image (`envbuild make`), or an older wheel, or build it from source."
        )
        return hit.lead("c-library", ("system", caller), cause, advice, confidence="certain")
    # An older wheel can do without a newer glibc. libstdc++ is simply replaced, so no package is blamed.
    cause = f"{who} needs {hit[1]}_{hit[2]}, and the libstdc++ that was loaded is older."
    advice = (
        "In conda: `conda install -c conda-forge libstdcxx-ng`. Elsewhere, use a newer system or an image."
    )
    return hit.lead("c-library", ("system",), cause, advice, confidence="certain")
