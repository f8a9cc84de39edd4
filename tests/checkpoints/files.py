"""Checkpoints for tests, written by the safetensors package or byte by byte, and never by fp8mm."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import fp8mm

E4M3, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16
INDEX = "model.safetensors.index.json"


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def codes(*shape, dtype=E4M3, seed=0):
    return (floats(*shape, seed=seed) * 30).astype(dtype)


def scales(*shape, dtype=np.float32):
    return np.asarray(np.random.default_rng(1).uniform(0.01, 0.1, shape)).astype(dtype)


def write_model(folder, *shards, quantization=None, **config):
    folder.mkdir(exist_ok=True)
    names = [f"model-{i + 1:05}-of-{len(shards):05}.safetensors" for i in range(len(shards))]
    if len(shards) == 1:
        names = ["model.safetensors"]
    else:
        weight_map = {name: file for file, shard in zip(names, shards, strict=True) for name in shard}
        (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}, indent=2))
    for name, shard in zip(names, shards, strict=True):
        save_file(shard, folder / name, {"format": "pt"})
    if quantization is not None:
        config["quantization_config"] = quantization
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    return folder


def compressed_tensors(*weights, static=False):
    fp8 = {"num_bits": 8, "type": "float", "symmetric": True}
    groups = {
        f"group_{i}": {
            "targets": ["Linear"],
            "weights": {**fp8, **each},
            "input_activations": {**fp8, "dynamic": not static},
        }
        for i, each in enumerate(weights)
    }
    return {"quant_method": "compressed-tensors", "config_groups": groups}


def two_of_four(rows, cols, dtype=E4M3):
    """A dense matrix, and its tensors in compressed-tensors' 2:4 layout."""
    order = np.random.default_rng(2).random((rows, cols // 4, 4)).argsort(-1)
    kept = (order < 2).reshape(rows, cols)
    dense = codes(rows, cols, dtype=dtype)
    # A zero that is kept would tie with those that aren't.
    dense[dense == 0] = 1
    dense[~kept] = 0
    return dense, {
        "fc.compressed": dense[kept].reshape(rows, cols // 2),
        "fc.bitmask": np.packbits(kept, axis=1, bitorder="little"),
        "fc.shape": np.array([[rows], [cols]]),
    }


def split_file(path):
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def join_file(header, data, padding=0):
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + padding)
    return len(text).to_bytes(8, "little") + text + data


def values(data, scale, block=None):
    """What the stored tensors mean."""
    scale = scale.astype(np.float32)
    if block:
        scale = scale.repeat(block[0], -2).repeat(block[1], -1)[..., : data.shape[-2], : data.shape[-1]]
    return data.astype(np.float32) * scale


def assert_same_array(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def assert_refused(path, *words, kind=fp8mm.InvalidArgument):
    """By `load` itself, before any tensor is asked for."""
    with pytest.raises(kind) as caught:
        fp8mm.load(path)
    assert all(word in str(caught.value) for word in words), caught.value


def assert_unreadable(path, name, *words, kind=fp8mm.InvalidArgument):
    """`load` succeeds, and looking up this one entry raises."""
    loaded = fp8mm.load(path)
    assert name in loaded
    with pytest.raises(kind) as caught:
        loaded[name]
    assert all(word in str(caught.value) for word in words), caught.value
    return loaded
