"""The command line: `fp8mm info | bench | tune | convert`.

Each command imports what it needs when it runs, as ml_dtypes is slow to import and `info` doesn't need it.
"""

from __future__ import annotations

import argparse
import contextlib
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import fp8mm
from fp8mm import _info, _library
from fp8mm._blocks import Block
from fp8mm._cli_output import checked_output
from fp8mm.bench.errors import UsageError, one_line
from fp8mm.bench.shapes import PEERS, RANDOM_SUITES, SUITES, Shape

_FAILED, _BAD_USAGE, _SIGNALLED = 1, 2, 128


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with checked_output():
            args = _parser().parse_args(argv)
            failures = {"info": _inform, "convert": _convert}.get(args.command, _measure)(args)
    except UsageError as error:
        return _complain([one_line(error)], _BAD_USAGE)
    except BrokenPipeError:
        return _SIGNALLED + signal.SIGPIPE
    except MemoryError:
        return _complain(["out of memory; try a smaller --shape"], _FAILED)
    except (fp8mm.Error, OSError) as error:
        return _complain([one_line(error)], _FAILED)
    except KeyboardInterrupt:
        return _complain(["interrupted"], _SIGNALLED + signal.SIGINT)
    return _complain(failures, _FAILED) if failures else 0


def _measure(args: argparse.Namespace) -> list[str]:
    from fp8mm.bench.command import bench
    from fp8mm.bench.peers import load_rocm_torch_first
    from fp8mm.tune import tune

    if args.command == "bench" and args.device != "cpu":
        load_rocm_torch_first()
    device = _device(args.device)
    suites, shapes = list(dict.fromkeys(args.suite)), list(dict.fromkeys(args.shape))
    for suite in suites:
        if shapes and suite in RANDOM_SUITES:
            raise UsageError(f"--suite {suite} brings its own shapes, so leave out --shape")
    if args.command == "tune":
        return tune(device, suites, shapes, args.file, args.json)
    if "none" in args.peer and set(args.peer) != {"none"}:
        raise UsageError("--peer none excludes the other peers; leave out one or the others")
    peers = [name for name in PEERS if name in args.peer or not args.peer]
    return bench(device, suites, shapes, args.weights, args.json, args.plot, args.kernel, args.case, peers)


def _convert(args: argparse.Namespace) -> list[str]:
    from fp8mm._checkpoints.convert import convert

    try:
        with _unwinding_on(signal.SIGTERM, signal.SIGHUP):
            convert(args.src, args.dst, args.block, args.keep)
    except (fp8mm.InvalidArgument, fp8mm.Unsupported) as error:
        raise UsageError(error) from None
    except MemoryError:
        return ["out of memory; convert needs about twice the size of the largest tensor"]
    return []


@contextlib.contextmanager
def _unwinding_on(*signals: signal.Signals) -> Iterator[None]:
    """Makes these signals raise SystemExit. By default they end Python at once, leaving unfinished files."""

    def leave(number: int, frame: object) -> NoReturn:
        raise SystemExit(_complain(["interrupted"], _SIGNALLED + number))

    on_main_thread = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as restore:
        for number in signals:
            # A signal that is ignored, as under nohup, stays ignored.
            if on_main_thread and signal.getsignal(number) == signal.SIG_DFL:
                restore.callback(signal.signal, number, signal.signal(number, leave))
        yield


def _inform(args: argparse.Namespace) -> list[str]:
    flags = args.cflags or args.libs
    if sum((flags, args.cmake_dir, args.check)) > 1:
        raise UsageError("--check, --cmake-dir, and --cflags or --libs each print alone; give one of them")
    if args.checkpoint is not None:
        if flags or args.cmake_dir or args.check or args.device is not None:
            raise UsageError(f"CHECKPOINT {args.checkpoint} takes no flags; give one or the other")
        return _summarise(args.checkpoint)
    if args.device is not None and not args.check:
        raise UsageError(f"--device {args.device} limits --check, so give that too")
    if args.json is not None and not args.check:
        raise UsageError(f"--json {args.json} is the report of --check, so give that too")
    if args.check:
        from fp8mm._check.command import check_devices

        devices = fp8mm.devices() if args.device is None else [_device(args.device)]
        return check_devices(devices, args.json)
    if flags:
        print(_info.build_flags(args.cflags, args.libs))
    else:
        print(_info.CMAKE_FOLDER if args.cmake_dir else _info.overview())
    return []


def _summarise(checkpoint: Path) -> list[str]:
    from fp8mm._checkpoints.summary import summary

    try:
        print(summary(checkpoint))
    except (fp8mm.InvalidArgument, fp8mm.Unsupported) as error:
        raise UsageError(error) from None
    return []


def _device(name: str | None) -> str:
    devices = fp8mm.devices()
    if name is None:
        return devices[0]
    for spelling in (name, f"{name}:0"):
        if spelling in devices:
            return spelling
    problem = _library.backend_problems().get(name.partition(":")[0])
    reason = f" ({problem})" if problem else ""
    raise UsageError(f"--device {name} is not available{reason}; choose from {', '.join(devices)}")


def _shape(text: str) -> Shape:
    match = re.fullmatch(r"(\d{1,10})x(\d{1,10})x(\d{1,10})", text, re.IGNORECASE)
    if not match or not all(0 < int(size) < 2**31 for size in match.groups()):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not MxNxK with sizes from 1 to 2^31 - 1, as in 16x4096x4096"
        )
    return Shape(*map(int, match.groups()))


def _block(text: str) -> Block:
    if text in ("row", "tensor"):
        return text
    match = re.fullmatch(r"([1-9]\d{0,8})x([1-9]\d{0,8})", text, re.IGNORECASE)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not row, tensor or ROWSxCOLS, as in 128x128")
    return int(match[1]), int(match[2])


def _complain(lines: Sequence[str], status: int) -> int:
    with contextlib.suppress(OSError):
        for line in lines if sys.stderr else ():
            print(f"fp8mm: {line}", file=sys.stderr)
    return status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    # Abbreviations are off: a script that relied on one would break when a flag is added.
    parser = _Parser(prog="fp8mm", description="FP8 matrix multiplication.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, suites: Sequence[str] = ()) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if suites:
            add = sub.add_argument
            add(
                "--shape",
                type=_shape,
                action="append",
                default=[],
                metavar="MxNxK",
                help="in place of the suite's shapes; repeatable",
            )
            add("--suite", choices=suites, action="append", default=[], help="repeatable (default: gemm)")
            add("--device", help="such as cpu, cuda:0, hip:0 or sycl:0 (default: the best)")
            add("--json", type=Path, metavar="FILE", help="write every measurement")
        return sub

    sub = command("info", "list the devices, and say why any back end has none; or summarise a checkpoint")
    sub.add_argument(
        "checkpoint",
        type=Path,
        nargs="?",
        metavar="CHECKPOINT",
        help="a safetensors file, index or model folder",
    )
    sub.add_argument("--check", action="store_true", help="force every kernel against the reference")
    sub.add_argument("--device", help="the only one to check, such as hip:0 (default: all)")
    sub.add_argument("--json", type=Path, metavar="FILE", help="write the check's report, with a few timings")
    sub.add_argument("--cflags", action="store_true", help="print the compiler flags for fp8mm.h")
    sub.add_argument("--libs", action="store_true", help="print the linker flags for libfp8mm")
    sub.add_argument("--cmake-dir", action="store_true", help="print the folder to give CMake as fp8mm_DIR")
    add = command("bench", "check results, then time fp8mm against the installed peers", SUITES).add_argument
    add("--kernel", metavar="PATTERN", help="force the fastest kernel that matches, such as 'sm80_*'")
    add(
        "--case",
        action="append",
        default=[],
        metavar="PATTERN",
        help="only the cases that match, such as '* 16x*'",
    )
    add("--peer", choices=[*PEERS, "none"], action="append", default=[], help="repeatable (default: all)")
    add("--plot", type=Path, metavar="FILE", help="draw the ratios, as .png, .svg or .pdf")
    add("--weights", type=Path, metavar="FILE.safetensors", help="measure a float model's linear layers")
    add = command(
        "tune", "time every kernel on each shape and record the best", ("gemm", "random")
    ).add_argument
    add(
        "file",
        type=Path,
        nargs="?",
        default="fp8mm-tuning.json",
        help="the tuning file (default: %(default)s)",
    )
    add = command("convert", "quantise a float model into a compressed-tensors checkpoint").add_argument
    add("src", type=Path, metavar="SRC", help="a folder with config.json and safetensors weights")
    add("dst", type=Path, metavar="DST", help="a new or empty folder")
    add("--block", type=_block, default="row", help="what a scale covers: row (default), tensor or 128x128")
    add(
        "--keep",
        action="append",
        default=[],
        metavar="PATTERN",
        help="layers to leave as floats, such as '*.down_proj'; repeatable",
    )
    return parser
