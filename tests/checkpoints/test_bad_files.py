"""A damaged checkpoint gets an error that names the file and the tensor. A damaged file gets it at once."""

import errno
import json
import os
import pickle

import numpy as np
import pytest

import fp8mm
from checkpoints.files import (
    INDEX,
    assert_refused,
    assert_unreadable,
    codes,
    compressed_tensors,
    floats,
    join_file,
    scales,
    split_file,
    two_of_four,
    write_model,
)

FILE = "model.safetensors"
WEIGHT = {"fc.weight": codes(200, 328)}
SCALE = {"fc.weight_scale": scales(200, 1)}
MASKED = {**two_of_four(8, 16)[1], "fc.weight_scale": scales(8, 1)}


@pytest.fixture
def file(tmp_path):
    return write_model(tmp_path, WEIGHT | SCALE) / FILE


@pytest.fixture
def index(tmp_path):
    return write_model(tmp_path / "model", WEIGHT, SCALE) / INDEX


@pytest.mark.parametrize(("size", "named"), [(0, ""), (7, ""), (8, ""), (50, ""), (-1, "'fc.weight'")])
def test_a_truncated_file(size, named, file):
    file.write_bytes(file.read_bytes()[:size])
    assert_refused(file, str(file), "truncated", named)


def test_a_file_truncated_after_loading(file):
    loaded = fp8mm.load(file)
    os.truncate(file, 100)
    with pytest.raises(fp8mm.InvalidArgument, match=r"'fc\.weight'.*truncated"):
        loaded["fc.weight"]


def test_a_file_overwritten_after_loading_raises_and_one_renamed_over_keeps_its_values(file, tmp_path):
    loaded = fp8mm.load(file)
    other = write_model(tmp_path / "other", SCALE | {"fc.weight": codes(200, 328, seed=1)}) / FILE
    overwritten = fp8mm.load(other)
    modified = other.stat().st_mtime_ns
    other.write_bytes(other.read_bytes()[:-1] + b"1")
    os.utime(other, ns=(modified, modified + 10**9))
    with pytest.raises(fp8mm.InvalidArgument, match="changed while it was open"):
        overwritten["fc.weight"]
    other.replace(file)
    assert loaded["fc.weight"].data.tobytes() == WEIGHT["fc.weight"].tobytes()


def test_a_tensor_of_an_unknown_type_leaves_the_others_usable(file):
    header, data = split_file(file)
    header["packed"] = {"dtype": "F4", "shape": [4], "data_offsets": [len(data), len(data) + 2]}
    file.write_bytes(join_file(header, data + b"12"))
    assert assert_unreadable(file, "packed", "'F4'", kind=fp8mm.Unsupported)["fc.weight"].block == "row"


def test_the_systems_errors_name_the_file_and_keep_their_class(file, monkeypatch):
    def deny(*arguments):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(type(file), "open", deny)
    with pytest.raises(PermissionError, match=f"can't read {file}: Permission denied") as caught:
        fp8mm.load(file)
    sent = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(sent, fp8mm.Error) and (str(sent), sent.errno) == (str(caught.value), errno.EACCES)


@pytest.mark.parametrize("length", [100_000_001, 2**64 - 1])
def test_a_header_over_100_mb(length, file):
    file.write_bytes(length.to_bytes(8, "little"))
    os.truncate(file, 200_000_000)
    assert_refused(file, str(file), "100 MB")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data_offsets": [2**40, 2**40 + 65600]}, "outside the file"),
        ({"data_offsets": [-65600, 0]}, "data_offsets"),
        ({"data_offsets": [66400, 800]}, "takes 65600 bytes"),
        ({"data_offsets": [4, 65604]}, "overlaps 'fc.weight_scale'"),
        ({"data_offsets": [800.0, 66400]}, "data_offsets"),
        ({"shape": [200, 329]}, "takes 65800 bytes"),
        ({"shape": [-200, -328]}, "shape"),
        ({"shape": [0, 2**62, 2**62]}, "shape"),
        ({"shape": [200, 328] + [1] * 100}, "shape"),
        ({"dtype": None}, "dtype"),
    ],
)
def test_a_wrong_entry(change, words, file):
    header, data = split_file(file)
    header["fc.weight"] |= change
    file.write_bytes(join_file(header, data))
    assert_refused(file, str(file), "'fc.weight'", words)


@pytest.mark.parametrize(
    "text", [b"", b"[]", b"{", b"\xff\xff", b"[" * 100_000, b'{"a": 1, "a": 2}', b"9" * 9999]
)
def test_a_header_that_is_no_json_object(text, file):
    file.write_bytes(len(text).to_bytes(8, "little") + text)
    assert_refused(file, f"the header of {file}")


def test_a_length_that_would_shift_the_data(file):
    content = join_file(*split_file(file), padding=8)
    file.write_bytes((int.from_bytes(content[:8], "little") - 4).to_bytes(8, "little") + content[8:])
    assert_refused(file, str(file), "4 stray bytes")


def test_paths_that_hold_no_checkpoint(tmp_path):
    assert_refused(tmp_path / "absent", "absent is missing")
    assert_refused(tmp_path, "no .safetensors file")
    assert_refused(None, "path is None")
    assert_refused("a\0b", r"path is 'a\x00b'")
    os.mkfifo(tmp_path / "a.safetensors")
    assert_refused(tmp_path, "a.safetensors is not a file")
    (tmp_path / "b.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_refused(tmp_path / "b.safetensors", "git lfs pull")
    assert_refused(tmp_path, "a.safetensors and b.safetensors")


def test_missing_shards_and_a_missing_index(index):
    first, second = sorted(index.parent.glob("*.safetensors"))
    assert_unreadable(first, "fc.weight", str(first), "'fc.weight_scale'", "load its folder")
    assert_unreadable(second, "fc.weight_scale", str(second), "'fc.weight', which is missing")
    second.write_bytes(first.read_bytes())
    assert_refused(index, str(second), "no tensor 'fc.weight_scale'")
    second.unlink()
    assert_refused(index.parent, str(index), second.name, "'fc.weight_scale'", "missing")
    index.unlink()
    assert_refused(index.parent, f"{index} is missing")


@pytest.mark.parametrize("shard", ["../{name}", "sub/../../{name}", "..\\{name}", "{absolute}", "C:\\{name}"])
def test_a_shard_that_leaves_the_folder(shard, index, file):
    index.write_text(json.dumps({"weight_map": {"fc.weight": shard.format(name=file.name, absolute=file)}}))
    assert_refused(index, str(index), "'fc.weight'", "leaves the folder")


@pytest.mark.parametrize("shard", [None, 3, "", ".", "a\0b", "\ud800", "a" * 5000])
def test_a_shard_name_that_no_file_has(shard, index):
    index.write_text(json.dumps({"weight_map": {"fc.weight": shard}}))
    assert_refused(index, str(index), "'fc.weight'")


@pytest.mark.parametrize(
    ("tensors", "quantization", "words"),
    [
        (WEIGHT, {"quant_method": "fp8"}, ["'fc.weight'", "'fc.weight_scale'", "missing"]),
        (WEIGHT | SCALE | {"fc.weight_scale_inv": scales(2, 3)}, None, ["'fc.weight'", "two scales"]),
        (WEIGHT | {"fc.weight_scale": scales(328, 1)}, None, ["'fc.weight_scale'", "[328, 1]", "[200, 1]"]),
        (WEIGHT | {"fc.weight_scale": scales(2, 100)}, None, ["'fc.weight_scale'", "[2, 100]"]),
        (WEIGHT | {"fc.weight_scale": scales(4, 11)}, None, ["'fc.weight_scale'", "config.json"]),
        (WEIGHT | {"fc.weight_scale_inv": scales(3, 2)}, {"weight_block_size": [128, 128]}, ["[2, 3]"]),
        (WEIGHT | {"fc.weight_scale_inv": scales(1, 1)}, {"weight_block_size": [128, 128]}, ["[2, 3]"]),
        (WEIGHT | SCALE, compressed_tensors({"strategy": "tensor"}), ["'fc.weight_scale'", "per tensor"]),
        (WEIGHT | SCALE, {"activation_scheme": "static"}, ["'fc.input_scale' is missing"]),
        (WEIGHT | SCALE | {"fc.input_scale": scales(2)}, None, ["'fc.input_scale'", "one number"]),
        (MASKED | {"fc.bitmask": np.zeros((8, 3), np.uint8)}, None, ["'fc.bitmask'", "[8, 2]"]),
        (MASKED | {"fc.shape": np.array([8, 24])}, None, ["'fc.compressed'", "[8, 12]"]),
        (MASKED | {"fc.shape": np.array([-8, 16])}, None, ["'fc.shape'", "positive"]),
        (MASKED | {"fc.shape": floats(2)}, None, ["'fc.shape'", "integers"]),
        *[
            ({name: each for name, each in MASKED.items() if name != gone}, None, [repr(gone), "missing"])
            for gone in MASKED
        ],
    ],
)
def test_parts_that_are_missing_or_do_not_fit(tensors, quantization, words, tmp_path):
    write_model(tmp_path, tensors | {"other": floats(3)}, quantization=quantization)
    loaded = assert_unreadable(tmp_path, "fc.weight", str(tmp_path / FILE), *words)
    np.testing.assert_array_equal(loaded["other"], floats(3))


@pytest.mark.parametrize(
    ("tensors", "named"),
    [
        (WEIGHT | {"fc.weight_scale": np.ones((200, 1), np.uint8)}, "'fc.weight_scale'"),
        (WEIGHT | SCALE | {"fc.weight_zero_point": floats(200, 1)}, "'fc.weight_zero_point'"),
    ],
)
def test_other_kinds_of_quantising(tensors, named, tmp_path):
    assert_unreadable(write_model(tmp_path, tensors), "fc.weight", FILE, named, kind=fp8mm.Unsupported)


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        (MASKED | {"fc.bitmask": np.full((8, 2), 0x37, np.uint8)}, r"'fc\.bitmask'.*two of every four"),
        (WEIGHT | SCALE | {"fc.input_scale": np.zeros(1, np.float32)}, r"'fc\.input_scale' is 0"),
    ],
)
def test_bad_values_are_found_when_the_weight_is_read(tensors, words, tmp_path):
    loaded = fp8mm.load(write_model(tmp_path, tensors))
    with pytest.raises(fp8mm.InvalidArgument, match=f"{FILE}.*{words}"):
        loaded["fc.weight"]


@pytest.mark.parametrize(
    "quantization",
    [
        {"weight_block_size": [128]},
        {"weight_block_size": [0, 128]},
        {"activation_scale_ub": -1},
        {"activation_scale_ub": float("nan")},
        {"scale_fmt": 8},
        {"ignore": [1]},
        {"config_groups": 7},
    ],
)
def test_a_bad_config(quantization, tmp_path):
    write_model(tmp_path, WEIGHT | SCALE, quantization=quantization)
    assert_refused(tmp_path, str(tmp_path / "config.json"), *quantization)


@pytest.mark.parametrize("change", [{"num_bits": "8"}, {"num_bits": None}, {"type": "float "}])
def test_a_bad_group_is_not_skipped(change, tmp_path):
    write_model(tmp_path, WEIGHT | SCALE, quantization=compressed_tensors({"strategy": "tensor", **change}))
    assert_refused(tmp_path, str(tmp_path / "config.json"), *change)
