"""Other libraries' layouts load as the values that they mean."""

import gc
import json
import resource

import ml_dtypes
import numpy as np
import pytest

import fp8mm
from checkpoints.files import (
    BF16,
    INDEX,
    assert_same_array,
    codes,
    compressed_tensors,
    floats,
    join_file,
    scales,
    split_file,
    two_of_four,
    values,
    write_model,
)

N, K = 200, 328
DEEPSEEK = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
CHANNEL, TENSOR = {"strategy": "channel"}, {"strategy": "tensor"}
BLOCKS = {"strategy": "block", "block_structure": [64, 32]}
LAYOUTS = {
    "channel": (compressed_tensors(CHANNEL), "weight_scale", scales(N, 1, dtype=BF16), "row"),
    "tensor": (compressed_tensors(TENSOR), "weight_scale", scales(1, dtype=np.float16), "tensor"),
    "block": (compressed_tensors(BLOCKS), "weight_scale", scales(4, 11, dtype=BF16), (64, 32)),
    "block as text": (
        compressed_tensors({"strategy": "block", "block_structure": "64x32"}),
        "weight_scale",
        scales(4, 11),
        (64, 32),
    ),
    "group": (
        compressed_tensors({"strategy": "group", "group_size": 8}),
        "weight_scale",
        scales(N, 41),
        (1, 8),
    ),
    "mixed groups": (compressed_tensors(CHANNEL, BLOCKS), "weight_scale", scales(4, 11), (64, 32)),
    "fbgemm": ({"quant_method": "fbgemm_fp8"}, "weight_scale", scales(N, 1), "row"),
    "deepseek": (DEEPSEEK, "weight_scale_inv", scales(2, 3), (128, 128)),
    "qwen3": (DEEPSEEK, "weight_scale_inv", scales(2, 3, dtype=BF16), (128, 128)),
    "e8m0": (DEEPSEEK, "weight_scale_inv", scales(2, 3, dtype=ml_dtypes.float8_e8m0fnu), (128, 128)),
    "no config": (None, "weight_scale_inv", scales(2, 3), (128, 128)),
    "autofp8": ({"quant_method": "fp8", "activation_scheme": "dynamic"}, "weight_scale", scales(), "tensor"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_weight_comes_with_its_scale(layout, tmp_path):
    quantization, scale_name, scale, block = LAYOUTS[layout]
    data, bias = codes(N, K), floats(N, dtype=BF16)
    tensors = {"fc.weight": data, f"fc.{scale_name}": scale, "fc.bias": bias}
    loaded = fp8mm.load(write_model(tmp_path, tensors, quantization=quantization))
    assert sorted(loaded) == ["fc.bias", "fc.weight"]
    w = loaded["fc.weight"]
    assert (w.block, w.shape, w.format) == (block, (N, K), "e4m3")
    assert (w.input_scale, w.input_amax_limit, w.input_power_of_two) == (None, None, False)
    expected = values(data, scale, block if isinstance(block, tuple) else None)
    np.testing.assert_array_equal(fp8mm.dequantize(w), expected)
    assert_same_array(loaded["fc.bias"], bias)


@pytest.mark.parametrize(
    ("quantization", "tensors", "options"),
    [
        (
            compressed_tensors(TENSOR, static=True),
            {"fc.weight_scale": scales(1), "fc.input_scale": np.array([0.25], BF16)},
            {"scale": 0.25},
        ),
        (
            {"quant_method": "fp8", "activation_scheme": "static"},
            {"fc.weight_scale": scales(), "fc.input_scale": np.array(0.001, np.float32)},
            {"scale": 0.001},
        ),
        (
            {"quant_method": "fbgemm_fp8", "activation_scale_ub": 1.5},
            {"fc.weight_scale": scales(N, 1)},
            {"amax_limit": 1.5},
        ),
        (
            {**DEEPSEEK, "scale_fmt": "ue8m0"},
            {"fc.weight_scale_inv": scales(2, 3)},
            {"block": (1, 128), "power_of_two": True},
        ),
    ],
)
def test_linear_quantises_x_as_the_checkpoint_asks(quantization, tensors, options, tmp_path):
    loaded = fp8mm.load(
        write_model(tmp_path, {"fc.weight": codes(N, K), **tensors}, quantization=quantization)
    )
    assert list(loaded) == ["fc.weight"]
    w, x = loaded["fc.weight"], floats(3, K)
    bare = fp8mm.Quantized(w.data, w.scale, block=w.block)
    expected = fp8mm.linear(fp8mm.quantize(x, **options), bare, out_dtype="float32")
    np.testing.assert_array_equal(fp8mm.linear(x, w), expected)
    assert not np.array_equal(fp8mm.linear(x, bare), expected)


def test_a_stack_of_experts(tmp_path):
    data, scale = codes(3, N, K), scales(3, 2, 3)
    tensors = {"experts.down_proj": data, "experts.down_proj_scale_inv": scale}
    w = fp8mm.load(write_model(tmp_path, tensors, text_config={"quantization_config": DEEPSEEK}))
    np.testing.assert_array_equal(fp8mm.dequantize(w["experts.down_proj"]), values(data, scale, (128, 128)))


@pytest.mark.parametrize("shape", [(1, 4), (5, 12), (130, 160), (128, 256)])
@pytest.mark.parametrize("by_row", [True, False])
def test_two_of_four_becomes_a_sparse24(shape, by_row, tmp_path):
    dense, tensors = two_of_four(*shape)
    scale = scales(shape[0], 1, dtype=BF16) if by_row else scales(1)
    loaded = fp8mm.load(write_model(tmp_path, {**tensors, "fc.weight_scale": scale}))
    assert list(loaded) == ["fc.weight"]
    w = loaded["fc.weight"]
    assert isinstance(w, fp8mm.Sparse24) and w.shape == shape
    np.testing.assert_array_equal(fp8mm.dequantize(w), values(dense, scale))
    assert_same_array(w.meta, fp8mm.reference.sparsify(values(dense, scale)).meta)


def test_two_of_four_keeps_its_input_scale(tmp_path):
    tensors = {
        **two_of_four(8, 16)[1],
        "fc.weight_scale": scales(1),
        "fc.input_scale": np.array([0.25], BF16),
    }
    loaded = fp8mm.load(write_model(tmp_path, tensors, quantization=compressed_tensors(TENSOR, static=True)))
    assert (list(loaded), loaded["fc.weight"].input_scale) == (["fc.weight"], 0.25)


def test_two_of_four_that_sparse24_cannot_hold_becomes_dense(tmp_path):
    dense, tensors = two_of_four(N, K)
    tensors["fc.weight_scale"] = scales(4, 11)
    w = fp8mm.load(write_model(tmp_path / "blocks", tensors, quantization=compressed_tensors(BLOCKS)))
    np.testing.assert_array_equal(fp8mm.dequantize(w["fc.weight"]), values(dense, scales(4, 11), (64, 32)))
    dense, tensors = two_of_four(5, 12, BF16)
    assert_same_array(fp8mm.load(write_model(tmp_path / "floats", tensors))["fc.weight"], dense)


def test_zero_points_of_zero_are_dropped_and_other_scales_stay(tmp_path):
    tensors = {"fc.weight": codes(4, 8), "fc.weight_scale": scales(4, 1), "attention.k_scale": scales()}
    tensors["fc.weight_zero_point"] = np.zeros((4, 1), codes(1).dtype)
    assert sorted(fp8mm.load(write_model(tmp_path, tensors))) == ["attention.k_scale", "fc.weight"]


@pytest.mark.parametrize("entry", ["", INDEX])
def test_a_scale_in_another_shard_behind_links(entry, tmp_path):
    data, scale = codes(N, K), scales(4, 11)
    shards = {"fc.weight": data}, {"fc.weight_scale": scale}
    blobs = write_model(tmp_path / "blobs", *shards, quantization=compressed_tensors(BLOCKS))
    (tmp_path / "snapshot").mkdir()
    for path in blobs.iterdir():
        (tmp_path / "snapshot" / path.name).symlink_to(path)
    w = fp8mm.load(str(tmp_path / "snapshot" / entry))["fc.weight"]
    np.testing.assert_array_equal(fp8mm.dequantize(w), values(data, scale, (64, 32)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(encoding, tmp_path):
    shards = {"fc.weight": codes(N, K)}, {"fc.weight_scale": scales(4, 11)}
    write_model(tmp_path, *shards, quantization=compressed_tensors(BLOCKS))
    for path in (tmp_path / "config.json", tmp_path / INDEX):
        text = json.dumps({**json.loads(path.read_text()), "name": "modèle"}, indent=2, ensure_ascii=False)
        path.write_text(text, encoding, newline="\r\n")
    assert fp8mm.load(tmp_path)["fc.weight"].block == (64, 32)


@pytest.mark.parametrize("padding", [1, 2, 3])
def test_tensors_at_any_offset(padding, tmp_path):
    data, scale, bias = codes(5, 7), scales(5, 1), floats(5, dtype=BF16)
    path = (
        write_model(tmp_path, {"fc.weight": data, "fc.weight_scale": scale, "b": bias}) / "model.safetensors"
    )
    path.write_bytes(join_file(*split_file(path), padding))
    loaded, x = fp8mm.load(path), floats(2, 7)
    expected = fp8mm.linear(x, fp8mm.Quantized(data, scale), bias)
    np.testing.assert_array_equal(fp8mm.linear(x, loaded["fc.weight"], loaded["b"]), expected)


def test_more_shards_than_open_files(tmp_path):
    write_model(tmp_path, *({f"{i}.weight": codes(2, 4), f"{i}.weight_scale": scales()} for i in range(1630)))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        weights = dict(fp8mm.load(tmp_path))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [w.data.tobytes() for w in weights.values()] == [codes(2, 4).tobytes()] * 1630
    del weights
    gc.collect()
    with open("/proc/self/maps") as mappings:
        assert str(tmp_path) not in mappings.read()


def test_loading_is_lazy_and_mapped(tmp_path):
    # A file with a hole: 16 GB of weights that take no room on the disk.
    rows, cols = 1 << 14, 1 << 20
    header = {
        "fc.weight_scale": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]},
        "fc.weight": {"dtype": "F8_E4M3", "shape": [rows, cols], "data_offsets": [4, 4 + rows * cols]},
    }
    path = tmp_path / "large.safetensors"
    with path.open("wb") as file:
        start = file.write(join_file(header, np.float32(2).tobytes()))
        file.truncate(start + rows * cols)
    w = fp8mm.load(path)["fc.weight"]
    gc.collect()
    with path.open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"\x38")
    assert float(w.data[-1, -1]) == 1
    assert not w.data.flags.writeable


@pytest.mark.parametrize("framework", ["torch", "jax.numpy"])
def test_a_loaded_weight_moves_to_a_framework(framework, tmp_path):
    x = floats(3, 16)
    like = pytest.importorskip(framework).asarray(x)
    tensors = {
        "up.weight": codes(8, 16),
        "up.weight_scale": scales(8, 1, dtype=BF16),
        **two_of_four(8, 16)[1],
    }
    tensors |= {"up.input_scale": np.array([0.25], BF16), "fc.weight_scale": scales(1)}
    for w in fp8mm.load(write_model(tmp_path, tensors)).values():
        expected = fp8mm.linear(x, w)
        np.testing.assert_allclose(fp8mm.linear(like, w.to(like)), expected, atol=1e-3 * abs(expected).max())
