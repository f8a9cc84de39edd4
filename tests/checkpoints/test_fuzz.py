"""Seeded damage to every kind of file that `load` parses.

A damaged checkpoint either gives usable values or an fp8mm.Error that says where it is. FP8MM_FUZZ_ROUNDS
lengthens the run.
"""

import copy
import json
import os
import random
import shutil

import numpy as np
import pytest
import safetensors

import fp8mm
from checkpoints.files import (
    INDEX,
    codes,
    compressed_tensors,
    join_file,
    scales,
    split_file,
    two_of_four,
    write_model,
)
from checkpoints.test_save import VERSION_2

ROUNDS = int(os.environ.get("FP8MM_FUZZ_ROUNDS", "400"))
ODD_VALUES = [
    *(None, True, False, -1, 0, 1, 2, 4, 2**31, 2**63, 10**400, 0.5, 4.0, 1e300, float("nan")),
    *(
        "",
        "row",
        "tensor",
        "block",
        "group",
        "4x",
        "²x2",
        "F8_E4M3",
        "F32",
        "U8",
        "I64",
        "BOOL",
        "F4",
        "e5m2",
    ),
    *("Sparse24", "Quantized", "\0", "\ud800", "..", INDEX, [], {}, [[]], [0], [0, 0], [2**40, 0], [1] * 70),
]
DENSE = {"up.weight": codes(6, 8), "up.weight_scale": scales(3, 2), "up.input_scale": scales(1)}
MASKED = {**two_of_four(4, 12)[1], "fc.weight_scale": scales(2, 3)}
CONFIGS = [
    compressed_tensors({"strategy": "block", "block_structure": [2, 4]}, {"strategy": "channel"}),
    {
        "weight_block_size": [2, 4],
        "scale_fmt": "ue8m0",
        "activation_scheme": "dynamic",
        "activation_scale_ub": 9,
    },
]


def damaged_json(content, rng):
    content = copy.deepcopy(content)
    places = []

    def visit(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            if isinstance(node[key], dict | list):
                visit(node[key])

    visit(content)
    (node, key), (other, other_key) = rng.choice(places), rng.choice(places)
    match rng.randrange(5):
        case 0:
            del node[key]
        case 1:
            node[key] = copy.deepcopy(other[other_key])
        case 2 if isinstance(node[key], list):
            node[key] = rng.choice([node[key][::-1], [*node[key], 1], [1, *node[key]]])
        case _:
            node[key] = rng.choice(ODD_VALUES)
    return content


def damaged_bytes(content, rng):
    start = rng.randrange(len(content))
    end = rng.choice([start, start + 1, start + 1, start + 1, start + 4, len(content)])
    return content[:start] + rng.choice([b"", b"1", rng.randbytes(1), rng.randbytes(1)]) + content[end:]


def fuzz(path, damage, check=lambda loaded: None):
    original, refused = path.read_bytes(), 0
    for seed in range(ROUNDS):
        # A new file each time: earlier rounds may still map the old one.
        path.unlink()
        path.write_bytes(damage(original, random.Random(seed)))
        try:
            loaded = dict(fp8mm.load(path.parent))
        except fp8mm.Error as error:
            assert str(path.parent) in str(error) and len(str(error)) < 1500, seed
            refused += 1
            continue
        check(loaded)
        for value in loaded.values():
            if not isinstance(value, np.ndarray):
                assert fp8mm.dequantize(value).shape == value.shape, seed
    assert 0 < refused < ROUNDS


@pytest.mark.parametrize("by_rows", [True, False])
@pytest.mark.parametrize("level", ["bytes", "header"])
def test_a_published_file(level, by_rows, tmp_path):
    tensors = DENSE | MASKED | ({"fc.weight_scale": scales(4, 1)} if by_rows else {})
    path = write_model(tmp_path, tensors, quantization=CONFIGS[0]) / "model.safetensors"
    header, data = split_file(path)
    fuzz(
        path, damaged_bytes if level == "bytes" else lambda _, rng: join_file(damaged_json(header, rng), data)
    )


def test_tensors_are_the_bytes_that_the_safetensors_package_finds(tmp_path):
    tensors = {
        "a": np.arange(40, dtype=np.int16).reshape(4, 10),
        "b": scales(30),
        "c": scales(),
        "d": scales(0),
    }
    path = write_model(tmp_path, tensors) / "model.safetensors"
    # Without metadata, of which the package is the stricter judge.
    header, data = split_file(path)
    del header["__metadata__"]
    path.write_bytes(join_file(header, data))

    def check(loaded):
        found = safetensors.deserialize(path.read_bytes())
        theirs = {name: (tuple(each["shape"]), bytes(each["data"])) for name, each in found}
        assert {name: (each.shape, each.tobytes()) for name, each in loaded.items()} == theirs

    fuzz(path, damaged_bytes, check)


@pytest.mark.parametrize("level", ["header", "description"])
def test_a_saved_file(level, tmp_path):
    path = shutil.copyfile(VERSION_2, tmp_path / "model.safetensors")
    header, data = split_file(path)
    description = json.loads(header["__metadata__"]["fp8mm"])

    def damage(_, rng):
        if level == "header":
            return join_file(damaged_json(header, rng), data)
        return join_file(
            {**header, "__metadata__": {"fp8mm": json.dumps(damaged_json(description, rng))}}, data
        )

    fuzz(path, damage)


@pytest.mark.parametrize(("name", "config"), [(INDEX, 0), ("config.json", 0), ("config.json", 1)])
def test_a_json_file(name, config, tmp_path):
    def damage(original, rng):
        if rng.random() < 0.3:
            return damaged_bytes(original, rng)
        return json.dumps(damaged_json(json.loads(original), rng)).encode()

    fuzz(write_model(tmp_path, DENSE, MASKED, quantization=CONFIGS[config]) / name, damage)
