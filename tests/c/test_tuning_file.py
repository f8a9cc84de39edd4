"""FP8MM_TUNING, on the CPU and on the invented device of c/stand_in_plugin.cpp."""

import json

import numpy as np
import pytest

from c.library_copy import (
    BATCH_INVARIANT,
    CPU,
    CUDA,
    E4M3,
    E5M2,
    FAST_ACCUM,
    FLOAT32,
    INT32,
    INVALID,
    SELECTIVE,
    UINT8,
    UNSUPPORTED,
    Failure,
    Product,
    block_scale,
)
from c.toolchain import SOURCES

pytest_plugins = ["c.fixtures"]

# As release 0.1 wrote it. Later releases must still read it, so it never changes.
VERSION_1 = (SOURCES / "tuning_version_1.json").read_bytes()
SHAPE, TUNED, MODEL = (16, 32, 48), "narrow/split", "wide"
DEVICE, ENTRY = json.loads(VERSION_1)["device"], json.loads(VERSION_1)["entries"][0]


def changed(**fields):
    return json.dumps(json.loads(VERSION_1) | fields, ensure_ascii=False).encode()


@pytest.fixture
def use(library, tmp_path, monkeypatch):
    def use(contents):
        path = tmp_path / "my tuning.json"
        path.write_bytes(contents)
        monkeypatch.setenv("FP8MM_TUNING", str(path))
        return path

    return use


def assert_refused(library, path, words, status=INVALID, backend=CUDA):
    product = Product(*SHAPE, backend=backend)
    for call in (library.gemm, library.explain, library.scratch_bytes):
        with pytest.raises(Failure) as failure:
            call(product)
        assert failure.value.status == status
        for part in (str(path), words, "fp8mm tune", "unset FP8MM_TUNING"):
            assert part in str(failure.value)
    assert (product.d == -1).all()


@pytest.mark.parametrize(
    "contents",
    [
        pytest.param(VERSION_1, id="version 1"),
        pytest.param(b"\xef\xbb\xbf" + VERSION_1.replace(b"\n", b"\r\n"), id="BOM and CRLF"),
        pytest.param(b"// for the small model\n" + VERSION_1, id="comment"),
        pytest.param(changed(note="größer", entries=[ENTRY | {"m": 16.0, "runs": 5}]), id="unknown keys"),
        pytest.param(changed(device={"name": DEVICE["name"], "units": 132}), id="no backend"),
        pytest.param(
            changed(
                entries=[ENTRY | {"kernel": "general", "microseconds": time} for time in (9, 8)] + [ENTRY]
            ),
            id="the fastest of several",
        ),
    ],
)
def test_an_entry_applies(library, use, contents):
    use(contents)
    assert library.launched(Product(*SHAPE)) == TUNED
    assert "chosen by the tuning file" in library.explain(Product(*SHAPE))


def test_an_entry_applies_to_its_own_problem_only(library, use):
    use(VERSION_1)
    for shape in [(17, 32, 48), (16, 33, 48), (16, 32, 64)]:
        assert library.launched(Product(*shape)) == MODEL
    assert library.launched(Product(*SHAPE, flags=BATCH_INVARIANT)) == MODEL
    assert library.launched(Product(*SHAPE, flags=FAST_ACCUM)) == "fast"
    assert library.launched(Product(*SHAPE, max_sms=100)) == "narrow/whole"
    assert library.launched(Product(*SHAPE, kernel="general")) == "general"
    second = Product(16, 32, 64, flags=FAST_ACCUM)
    assert library.launched(second) == "fast"
    second.args.b.type = E5M2
    assert library.launched(second) == "narrow/whole"


@pytest.mark.parametrize("kernel", ["gone", "narrow/gone", "future", "fast", "repack"])
def test_an_entry_whose_kernel_is_missing_or_refuses_is_skipped(library, use, kernel):
    use(changed(entries=[ENTRY | {"kernel": kernel}]))
    assert library.launched(Product(*SHAPE)) == MODEL
    assert "chosen by the cost model" in library.explain(Product(*SHAPE))


def test_a_tuned_kernel_runs_only_with_its_scratch(library, use):
    use(changed(entries=[ENTRY | {"n": 64, "kernel": "repack"}]))
    scratch = np.empty(library.scratch_bytes(Product(16, 64, 48)), np.uint8)
    assert library.launched(Product(16, 64, 48, scratch=scratch)) == "repack"
    assert library.launched(Product(16, 64, 48)) == MODEL


def test_the_file_is_read_once(library, use):
    path = use(VERSION_1)
    library.gemm(Product(4, 32, 32))
    path.unlink()
    assert library.launched(Product(*SHAPE)) == TUNED


def test_an_empty_setting_is_no_file(library, monkeypatch):
    monkeypatch.setenv("FP8MM_TUNING", "")
    assert library.launched(Product(*SHAPE)) == MODEL


def test_a_cpu_file_tunes_the_cpu_and_leaves_a_gpu_alone(library, use):
    name, units, kernels = library.device(CPU)
    kernels = [kernel for kernel in kernels if not kernel.endswith("selective")]
    entries = [ENTRY | {"m": m, "kernel": kernel} for m, kernel in enumerate(kernels, 1)]
    use(changed(device={"name": name, "units": units}, entries=entries))
    for m, kernel in enumerate(kernels, 1):
        product = Product(m, 32, 48, backend=CPU)
        assert library.explain(product).splitlines()[0].split("/")[0] == kernel
        assert (library.gemm(product) == 48).all()
    assert library.launched(Product(*SHAPE)) == MODEL


@pytest.mark.parametrize("device", [DEVICE | {"name": "H200"}, {"name": "NVIDIA H200", "units": 132}])
def test_a_file_for_another_gpu_is_refused_there_but_not_on_the_cpu(library, use, device):
    assert_refused(library, use(changed(device=device)), f"another device: {device['name']} with 132")
    assert (library.gemm(Product(*SHAPE, backend=CPU)) == 48).all()


def test_a_file_for_another_thread_count(library, use):
    name, units, _ = library.device(CPU)
    path = use(changed(device={"backend": "cpu", "name": name, "units": units + 1}))
    assert_refused(library, path, f"with {units + 1} threads", backend=CPU)


@pytest.mark.parametrize(
    "fields",
    [
        {"batch": 2, "d": {"type": FLOAT32, "row_stride": 32, "col_stride": 1, "batch_stride": 512}},
        {"batch": 1, "group_sizes": {"type": INT32}},
        {"a_scale": block_scale(1, 16)},
        {"a_meta": {"type": UINT8}},
        {"flags": SELECTIVE, "b": {"type": E4M3, "row_stride": 1, "col_stride": 32}},
    ],
)
def test_an_entry_is_only_for_a_plain_dense_call(library, use, fields):
    use(changed(entries=[ENTRY | {"kernel": "general"}]))
    assert "tuning file" in library.explain(Product(*SHAPE))
    assert "cost model" in library.explain(Product(*SHAPE, **fields))


def test_a_newer_version(library, use):
    assert_refused(library, use(changed(version=2, entries={})), "has version 2", UNSUPPORTED)


DAMAGED = {
    "not valid JSON (parse error at line 1": b"",
    "not valid JSON (parse error at line 7": VERSION_1[:-30],
    "ill-formed UTF-8": VERSION_1.replace(b"Stand", b"St\xe4nd"),
    "is UTF-16": VERSION_1.decode().encode("utf-16"),
    "is not a tuning file": b"[" * 100_000 + b"]" * 100_000,
    'lacks "format": "fp8mm-tuning"': changed(format="fp8mm-bench"),
    'version is "1"': changed(version="1"),
    "version is 0": changed(version=0),
    "device is null": changed(device=None),
    "device.units is missing": changed(device={"name": "NVIDIA Stand-in"}),
    'device.backend is "gpu"': changed(device=DEVICE | {"backend": "gpu"}),
    'device.name is "a\\u0000b"': changed(device=DEVICE | {"name": "a\0b"}),
    "entries is an object": changed(entries={}),
    "entries[1] is 5": changed(entries=[ENTRY, 5]),
    "entries[0].m is -1": changed(entries=[ENTRY | {"m": -1}]),
    "entries[0].n is 1.5": changed(entries=[ENTRY | {"n": 1.5}]),
    "entries[0].k is 4294967344": changed(entries=[ENTRY | {"k": 2**32 + 48}]),
    'entries[0].a_format is "float16"': changed(entries=[ENTRY | {"a_format": "float16"}]),
    'entries[0].fast_accum is "no"': changed(entries=[ENTRY | {"fast_accum": "no"}]),
    "entries[0].kernel is an array": changed(entries=[ENTRY | {"kernel": ["wide"]}]),
}


@pytest.mark.parametrize("words", DAMAGED)
def test_a_damaged_file(library, use, words):
    assert_refused(library, use(DAMAGED[words]), words)


@pytest.mark.parametrize("name", ["missing.json", "."])
def test_a_file_that_cannot_be_read_stops_only_the_calls_it_could_tune(library, tmp_path, monkeypatch, name):
    monkeypatch.setenv("FP8MM_TUNING", str(tmp_path / name))
    assert_refused(library, tmp_path / name, "can't be read")
    assert library.launched(Product(*SHAPE, kernel="wide")) == "wide"
    assert library.launched(Product(*SHAPE, flags=BATCH_INVARIANT)) == MODEL
