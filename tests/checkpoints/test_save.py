"""`save` loses nothing, and never leaves a part of a file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fp8mm
from checkpoints.files import (
    BF16,
    assert_refused,
    assert_same_array,
    assert_unreadable,
    floats,
    join_file,
    split_file,
)
from checkpoints.kinds import assert_same, every_kind, kinds_of_version_2
from frameworks.places import open_place

# Written by the first release of each version. Never write one again: a new version gets a new file.
VERSION_1, VERSION_2 = (Path(__file__).with_name(f"version_{version}.safetensors") for version in (1, 2))
VERSIONS = pytest.mark.parametrize(
    ("file", "kinds"), [(VERSION_1, every_kind), (VERSION_2, kinds_of_version_2)]
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def assert_holds(path, tensors):
    loaded = fp8mm.load(path)
    assert sorted(loaded) == sorted(tensors)
    for name, expected in tensors.items():
        assert_same(loaded[name], expected)


def test_every_kind_comes_back(path):
    fp8mm.save(path, kinds_of_version_2())
    (path.parent / "config.json").write_text("of some other model")
    assert_holds(path, kinds_of_version_2())
    assert_holds(path.parent, kinds_of_version_2())


@VERSIONS
def test_each_version_still_loads(file, kinds):
    assert_holds(file, kinds())


@VERSIONS
def test_the_layout_changes_only_with_the_version(file, kinds, path):
    fp8mm.save(path, kinds())
    assert split_file(path)[0] == split_file(file)[0]


@pytest.mark.parametrize(
    ("name", "version"), [("weight-only", 2), ("sparse weight-only", 2), ("mx", 1), ("sparse", 1)]
)
def test_only_a_weight_only_weight_needs_version_2(name, version, path):
    fp8mm.save(path, {name: kinds_of_version_2()[name], "row": every_kind()["row"]})
    assert json.loads(split_file(path)[0]["__metadata__"]["fp8mm"])["version"] == version


def test_an_unknown_attribute_costs_its_weight_alone(path):
    header, data = split_file(VERSION_1)
    content = json.loads(header["__metadata__"]["fp8mm"])
    content["weights"]["row"]["rotation"] = 4
    path.write_bytes(join_file(header | {"__metadata__": {"fp8mm": json.dumps(content)}}, data))
    loaded = assert_unreadable(path, "row", "'rotation'", kind=fp8mm.Unsupported)
    assert_same(loaded["block"], every_kind()["block"])


def test_a_column_major_weight_stays_in_the_file():
    assert not fp8mm.load(VERSION_1)["column major"].data.flags.writeable


def test_a_later_version_is_refused(path):
    header, data = split_file(VERSION_1)
    header["__metadata__"]["fp8mm"] = json.dumps({"version": 3})
    path.write_bytes(join_file(header, data))
    assert_refused(path, str(path), "version 3", "upgrade", kind=fp8mm.Unsupported)


def test_a_missing_part(path):
    header, data = split_file(VERSION_1)
    header["renamed"] = header.pop("tensor:input_scale")
    path.write_bytes(join_file(header, data))
    assert_refused(path, str(path), "'tensor:input_scale', is missing")


def test_views_are_saved_as_their_values(path):
    x = floats(6, 8)
    q = fp8mm.quantize(x)
    views = {"t": x.T, "step": x[::-2, 1::3], "wide": np.broadcast_to(x[0], (3, 8)), "big": x.astype(">f4")}
    fp8mm.save(path, {**views, "q": fp8mm.Quantized(q.data[::2, 1:], q.scale[::2])})
    loaded = fp8mm.load(path)
    for name, view in views.items():
        np.testing.assert_array_equal(loaded[name], view)
    np.testing.assert_array_equal(fp8mm.dequantize(loaded["q"]), fp8mm.dequantize(q)[::2, 1:])


@pytest.mark.parametrize("framework", ["torch", "jax.numpy"])
def test_another_frameworks_values(framework, path):
    module = pytest.importorskip(framework)
    like = open_place(f"{framework.partition('.')[0]}-cpu").put(floats(2, 2))
    weights = {name: each for name, each in kinds_of_version_2().items() if not isinstance(each, np.ndarray)}
    del weights["bytes"]  # Moving it gives it an FP8 type.
    arrays = {"ids": np.arange(3, dtype=np.int32), "mask": np.array([True]), "step": np.array(7, np.int8)}
    moved = {name: each.to(like) for name, each in weights.items()}
    moved |= {name: module.asarray(each) for name, each in arrays.items()}
    fp8mm.save(path, {**moved, "bias": module.ones((3, 2), dtype=module.bfloat16).T})
    assert_holds(path, {**weights, **arrays, "bias": np.ones((2, 3), BF16)})


def test_saving_over_the_file_that_is_loaded(path):
    fp8mm.save(path, every_kind())
    path.chmod(0o640)
    before = fp8mm.load(path)
    fp8mm.save(path, {**before, "bias": floats(9)})
    assert_same(before["bias"], every_kind()["bias"])
    assert_holds(path, {**every_kind(), "bias": floats(9)})
    assert (path.stat().st_mode & 0o777, list(path.parent.iterdir())) == (0o640, [path])


def test_a_new_file_follows_the_umask(path):
    fp8mm.save(path, {})
    (path.parent / "other").touch()
    assert path.stat().st_mode == (path.parent / "other").stat().st_mode
    assert len(fp8mm.load(path)) == 0


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ([floats(2)], "tensors is a list"),
        ({3: floats(2)}, "key 3"),
        ({"__metadata__": floats(2)}, "__metadata__"),
        ({"\ud800": floats(2)}, "key"),
        ({"a": [1.0]}, r"tensors\['a'\] is a list"),
        ({"a": np.array(["text"])}, r"tensors\['a'\] has dtype"),
        ({"a": fp8mm.quantize(floats(2, 2)), "a:scale": floats(2)}, "'a:scale'"),
        ({"a": {"b": floats(2)}, "a.b": floats(2)}, r"tensors\['a'\]\['b'\] and tensors\['a.b'\]"),
        ({"a": [{"b": "text"}]}, r"tensors\['a'\]\[0\]\['b'\] is a str"),
    ],
)
def test_bad_tensors_leave_the_old_file(tensors, words, path):
    path.write_bytes(b"old")
    with pytest.raises(fp8mm.InvalidArgument, match=words):
        fp8mm.save(path, tensors)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"old", [path])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (".", "regular file"),
        ("no/w", "create it"),
        ("w.json", "index"),
        ("a\0b", "path is"),
        ("\ud800", "path is"),
    ],
)
def test_bad_paths(name, words, tmp_path):
    with pytest.raises(fp8mm.InvalidArgument, match=words):
        fp8mm.save(tmp_path / name, {"a": floats(2)})
    assert not os.listdir(tmp_path)


def test_a_write_that_fails_halfway_leaves_the_old_file(path):
    fp8mm.save(path, {"a": floats(2)})
    program = (
        "import fp8mm, numpy, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20));"
        "fp8mm.save(sys.argv[1], {'a': numpy.ones(1 << 20)})"
    )
    result = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert f"fp8mm.OSError: can't write {path}" in result.stderr
    assert_same_array(fp8mm.load(path)["a"], floats(2))
    assert list(path.parent.iterdir()) == [path]
