"""Checks each of fp8mm's binaries in a folder: what it exports, what it links from where, and its size.

Usage: python3 tests/guards/binaries.py FOLDER...
It needs only binutils, so it also serves the folder of a plug-in that was built alone.
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HEADER = Path(__file__).parents[2] / "cpp" / "include" / "fp8mm.h"
SYSTEM = {"libc", "libm", "libdl", "libpthread", "librt", "libstdc++", "libgcc_s"}
MEGABYTE = 10**6


class Rule(NamedTuple):
    megabytes: float
    exports: tuple[str, ...] = ()  # Patterns. Each must match a symbol, and each symbol one of them.
    links: tuple[str, ...] = ()  # Besides the system's libraries.


FUNCTIONS = tuple(re.findall(r"^FP8MM_API [^(]*?(\w+)\(", HEADER.read_text(), re.MULTILINE))
RULES = {
    "libfp8mm.so": Rule(2, FUNCTIONS),
    "libfp8mm.so.0": Rule(0.1, links=("libfp8mm",)),  # In a wheel. Elsewhere it is a link to the library.
    "libfp8mm_bindings.so": Rule(1, ("fp8mm_bindings_open", r"fp8mm_xla_\w+"), ("libfp8mm",)),
    "libfp8mm_cuda.so": Rule(15, ("fp8mm_plugin",)),
    "libfp8mm_hip.so": Rule(10, ("fp8mm_plugin",)),
    "libfp8mm_sycl.so": Rule(10, ("fp8mm_plugin",), ("libsycl",)),
    "fp8mm_bench.fatbin": Rule(0.5),
}


def _output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _library_faults(path, rule):
    symbols = [line.split()[-1] for line in _output("nm", "--dynamic", "--defined-only", path).splitlines()]
    for symbol in symbols:
        if not any(re.fullmatch(pattern, symbol) for pattern in rule.exports):
            yield f"exports {symbol}, which is not its API"
    for pattern in rule.exports:
        if not any(re.fullmatch(pattern, symbol) for symbol in symbols):
            yield f"doesn't export {pattern}"
    dynamic = _output("readelf", "--dynamic", path)
    for run_path in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic):
        if not all(folder.startswith(("/", "$ORIGIN")) for folder in run_path.split(":")):
            yield f"has the run path '{run_path}', which depends on the current folder"
    for name in re.findall(r"\(NEEDED\).*\[(.*?)\.so", dynamic):
        if name not in SYSTEM and name not in rule.links and not name.startswith("ld-"):
            yield f"links {name}, which its users may lack"


def _file_faults(path, rule):
    if rule is None:
        yield f"is unknown; give it a rule in {Path(__file__).name}"
        return
    if (megabytes := path.stat().st_size / MEGABYTE) > rule.megabytes:
        yield f"has {megabytes:.2f} MB, but its budget is {rule.megabytes} MB"
    if ".so" in path.suffixes:
        yield from _library_faults(path, rule)


def binaries(folder):
    """Each file once, under the shortest of its names."""
    paths = sorted([*folder.glob("libfp8mm*.so*"), *folder.glob("fp8mm*.fatbin")], reverse=True)
    return sorted({path.resolve(): path for path in paths}.values())


def faults(folder):
    paths = binaries(folder)
    if not paths:
        return [f"{folder} holds none of fp8mm's binaries"]
    return [f"{path.name} {fault}" for path in paths for fault in _file_faults(path, RULES.get(path.name))]


if __name__ == "__main__":
    folders = [Path(name) for name in sys.argv[1:]] or sys.exit(__doc__)
    for folder in folders:
        for path in binaries(folder):
            print(f"{path.name}: {path.stat().st_size / MEGABYTE:.2f} MB")
    sys.exit("\n".join(fault for folder in folders for fault in faults(folder)) or 0)
