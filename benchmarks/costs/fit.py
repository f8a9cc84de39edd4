"""Fits the constants in cost.cpp of each CUDA family that was timed, and writes them into that file.

It does the same for each kernel's own factors, if the family has a factors.cpp.

    nvcc -std=c++20 -O2 -Icpp -Icpp/include benchmarks/costs/time_kernels.cu -o time_kernels
    python benchmarks/costs/problems.py 600 | ./time_kernels build/lib/libfp8mm_cuda.so 0.2.0 > h100.json
    python benchmarks/costs/fit.py build h100.json h200.json

Only the second step needs a GPU. `build` is a CMake folder with Hopper's kernels, and gives their tiles.
With `sm80` as its third argument, time_kernels times the Ampere kernels, which `build` must then have.
"""

import ctypes
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

HERE = Path(__file__).resolve().parent
CPP = HERE.parents[1] / "cpp"
# Each family's folder, and the sources besides cost.cpp that its model needs.
FAMILIES = {"sm80": ("../rates.cpp",), "sm90": ("plan.cpp", "support.cpp"), "sm90_registers": ("plan.cpp",)}
DECLARATION = re.compile(r"^constexpr double\s([^;]+);", re.MULTILINE)
CONSTANT = re.compile(r"(k\w+) =\s+([\d.e+-]+)")
FACTOR_ROWS = re.compile(r'(?: +\{"sm90_.*\n)+')
FACTORS = 5  # The fields of Factors.
STEPS, NUDGE = 14, 1e-4
# The weights of an error that is common to a problem's variants, of a slow pick, and of moving a constant.
LEVEL, REGRET, INERTIA = 1.0, 0.8, 0.03
SOFTNESS = 0.02  # Variants whose estimates are this close share the pick, so that it has a slope.


class Model:
    """A family's cost.cpp, compiled so that it estimates every timed variant with any constants.

    A contest is the set of variants for one problem and mode of accumulation.
    """

    def __init__(self, family: str, build: Path, timings: list[Path]) -> None:
        self.folder = Path("backends/cuda", family)
        self.cost = CPP / self.folder / "cost.cpp"
        self.source = self.cost.read_text()
        found = CONSTANT.findall(" ".join(DECLARATION.findall(self.source)))
        self.names, self.start = [name for name, _ in found], np.log([float(value) for _, value in found])
        units = "".join(path.read_text() for path in (build / "cpp" / self.folder).glob("sm*.cu"))
        self.tiles = dict(
            sorted(re.findall(r"struct (\w+)_config (?:: Config<|{\n.* kTile{)(.*)[>}]", units))
        )
        self.factors = self.cost.with_name("factors.cpp")
        self.kernels = list(self.tiles) if self.factors.exists() else []
        self.start = np.concatenate([self.start, np.zeros(len(self.kernels) * FACTORS)])
        self.library = self._compile()
        self.variants: list[str] = []
        self.problems: list[str] = []
        times: list[float] = []
        contests: list[list[int]] = []
        for report in (json.loads(path.read_text()) for path in timings):
            for case in report["cases"]:
                taken = [name for name in case["quick"] if self._add(report["device"], case["problem"], name)]
                every = list(range(len(times), len(times) + len(taken)))
                self.variants += taken
                times += [case["quick"][name] for name in taken]
                accurate = [i for i in every if "_fast_" not in self.variants[i]]
                modes = {case["problem"]: every, case["problem"].replace(" fast", ""): accurate}
                self.problems += [problem for problem, members in modes.items() if members]
                contests += [members for members in modes.values() if members]
        self.members = np.concatenate(contests)
        kernels = [variant.partition("/")[0] for variant in self.variants]
        self.owners = np.searchsorted(list(self.tiles), kernels)[self.members]
        self.contest = np.repeat(np.arange(len(contests)), [len(each) for each in contests])
        self.firsts = np.flatnonzero(np.diff(self.contest, prepend=-1))
        self.measured = np.log(times)[self.members]
        self.behind = self.measured - self._least(self.measured)

    def _compile(self) -> ctypes.CDLL:
        def as_references(declaration: re.Match[str]) -> str:
            names = (name for name, _ in CONSTANT.findall(declaration[1]))
            return " ".join(f"const double& {name} = constants[{self.names.index(name)}];" for name in names)

        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "cost.inc").write_text(DECLARATION.sub(as_references, self.source))
            Path(folder, "tiles.inc").write_text(
                "".join(f'{{"{name}", {{{tile}}}}},' for name, tile in self.tiles.items())
            )
            includes = [f"-I{path}" for path in (folder, CPP, CPP / "include", CPP / "backends/cuda")]
            family = self.folder.name
            sources = [HERE / f"{family}.cpp", *(CPP / self.folder / name for name in FAMILIES[family])]
            flags = [
                "-std=c++20",
                "-O1",
                "-shared",
                "-Xcompiler=-fPIC",
                "--no-device-link",
                "-DFP8MM_HAS_SM90",
            ]
            subprocess.run(
                ["nvcc", *flags, *includes, *map(str, sources), "-o", f"{folder}/model.so"], check=True
            )
            library = ctypes.CDLL(f"{folder}/model.so")
        library.add.restype = ctypes.c_bool
        return library

    def _add(self, device: dict[str, object], problem: str, variant: str) -> bool:
        clusters = np.array(device["clusters"], np.int32)
        rate = ctypes.c_double(float(str(device["bytes_per_us"])))
        words = (problem.encode(), *variant.encode().split(b"/"))
        return bool(self.library.add(*words, device["units"], rate, clusters.ctypes))

    def _least(self, values: Floats) -> Floats:
        return np.asarray(np.minimum.reduceat(values, self.firsts)[self.contest])

    def _mean(self, values: Floats, weights: Floats) -> Floats:
        return np.asarray(np.bincount(self.contest, values * weights) / np.bincount(self.contest, weights))

    def estimates(self, constants: Floats) -> Floats:
        """The estimated times. They and the constants are logarithms, which keeps the constants positive."""
        parts = np.split(np.exp(constants), [len(self.names)])
        for name, values in zip(("constants", "factors"), parts, strict=True):
            if len(values):
                (ctypes.c_double * len(values)).in_dll(self.library, name)[:] = list(values)
        times = np.empty(len(self.variants))
        self.library.estimate(times.ctypes)
        return np.asarray(np.log(times)[self.members])

    def nudged(self, constants: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The constants with each in turn made larger by NUDGE, and their estimates.

        A factor moves only its own kernel's estimates, so one run of the model nudges it for all kernels.
        """
        nudges, shared, estimates = NUDGE * np.eye(len(constants)), len(self.names), self.estimates(constants)
        for nudge in nudges[:shared]:
            yield constants + nudge, self.estimates(constants + nudge)
        moved = [self.estimates(constants + nudges[shared + i :: FACTORS].sum(0)) for i in range(FACTORS)]
        for i, nudge in enumerate(nudges[shared:]):
            yield constants + nudge, np.where(self.owners == i // FACTORS, moved[i % FACTORS], estimates)

    def residuals(self, constants: Floats, estimates: Floats) -> Floats:
        """What the fit minimises. A variant counts for less the further it is behind the best."""
        errors, weights = estimates - self.measured, 1 / (1 + 10 * self.behind) ** 2
        level = self._mean(errors, weights)
        shares = weights / np.bincount(self.contest, weights)[self.contest]
        regret = self._mean(self.behind, np.exp((self._least(estimates) - estimates) / SOFTNESS))
        spread = (errors - level[self.contest]) * np.sqrt(shares)
        return np.concatenate(
            [spread, LEVEL * level, REGRET * np.sqrt(regret + 1e-3), INERTIA * (constants - self.start)]
        )

    def picks(self, constants: Floats) -> NDArray[np.intp]:
        return np.lexsort((self.estimates(constants), self.contest))[self.firsts]

    def write(self, constants: Floats) -> None:
        numbers = [f"{value:.3g}" for value in np.exp(constants)]
        values = dict(zip(self.names, numbers, strict=False))

        def refitted(declaration: re.Match[str]) -> str:
            return CONSTANT.sub(lambda each: f"{each[1]} = {values[each[1]]}", declaration[0])

        self.cost.write_text(DECLARATION.sub(refitted, self.source))
        if self.kernels:
            table = np.reshape(numbers[len(self.names) :], (-1, FACTORS))
            rows = (
                f'      {{"{name}", {{{", ".join(own)}}}}},\n'
                for name, own in zip(self.kernels, table, strict=True)
            )
            self.factors.write_text(FACTOR_ROWS.sub("".join(rows), self.factors.read_text()))


def fit(model: Model) -> Floats:
    """Fits the constants by the method of Levenberg and Marquardt."""
    constants, identity = model.start, np.eye(len(model.start))
    for _ in range(STEPS):
        residuals = model.residuals(constants, model.estimates(constants))
        slopes = np.array(
            [(model.residuals(*each) - residuals) / NUDGE for each in model.nudged(constants)], np.float32
        )
        curvature, gradient = slopes @ slopes.T, slopes @ residuals
        steps = [
            np.linalg.solve(curvature + damping * identity, gradient) for damping in np.logspace(-3, 3, 7)
        ]
        constants = min(
            (constants - step for step in steps),
            key=lambda each: np.square(model.residuals(each, model.estimates(each))).sum(),
        )
    return constants


def report(model: Model, constants: Floats) -> None:
    kinds = defaultdict(list)
    for problem, behind in zip(model.problems, np.expm1(model.behind[model.picks(constants)]), strict=True):
        kinds[" ".join(problem.split()[4:] + ["grouped"] * (problem.split()[3] != "0"))].append(behind)
        kinds["all"].append(behind)
    print("The pick's time beyond the best's: problems, mean and worst")
    for kind, behind in sorted(kinds.items()):
        print(f"{kind or 'accurate':40} {len(behind):4} {np.mean(behind):6.1%} {max(behind):6.1%}")


def main(build: Path, *timings: Path) -> None:
    families = re.findall(r'"(sm\d+(?:_registers)?)_\w+/', "".join(path.read_text() for path in timings))
    for family in sorted(set(families)):
        model = Model(family, build, list(timings))
        fitted = fit(model)
        report(model, fitted)
        model.write(fitted)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
