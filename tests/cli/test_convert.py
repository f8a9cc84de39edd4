"""`fp8mm convert`: what it writes, reports and refuses."""

import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import termios

import numpy as np
import pytest

import fp8mm
from checkpoints.files import BF16, INDEX, assert_same_array, codes, floats, scales, split_file, write_model
from fp8mm._checkpoints.stream_writer import StreamWriter
from fp8mm.cli import main

COMMAND = [sys.executable, "-m", "fp8mm", "convert"]
LINEAR = {
    "model.layers.0.mlp.gate_proj.weight": floats(200, 136, dtype=BF16),
    "model.layers.1.mlp.shared_expert.up_proj.weight": floats(50, 33, dtype=np.float16) / 100,
    "model.layers.10.attention.weight": floats(1, 5) * 1e30,
    "zeros.weight": np.zeros((3, 5), np.float16),
}
KEPT = {
    "model.embed_tokens.weight": floats(40, 8, dtype=BF16),
    "model.layers.0.mlp.gate.weight": floats(4, 8),
    "model.layers.0.attention.relative_attention_bias.weight": floats(4, 8),
    "model.layers.0.norm.weight": floats(8),
    "model.layers.0.attention.q_norm.weight": floats(2, 4),
    "model.conv.weight": floats(2, 3, 3),
    "tokens.weight": floats(50, 8),
    "lm_head.weight": floats(40, 8),
    "cls.predictions.transform.dense.weight": floats(8, 8),
    "adapted.weight": floats(4, 8),
    "adapted.scale": floats(4),
    "step": np.array(3),
}


@pytest.fixture
def src(tmp_path):
    return write_model(tmp_path / "src", LINEAR, KEPT, vocab_size=50)


def convert(*arguments):
    return main(["convert", *map(str, arguments)])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(("flag", "block"), [("row", "row"), ("tensor", "tensor"), ("128x128", (128, 128))])
def test_linear_layers_are_quantised_and_reported(flag, block, src, tmp_path, capsys):
    (src / "tokenizer.json").write_text("{}")
    (src / "pytorch_model.bin").write_text("the same weights again")
    (src / "config.json").write_text((src / "config.json").read_text(), "utf-8-sig", newline="\r\n")
    before, dst = contents(src), tmp_path / "dst"
    assert convert(src, dst, "--block", flag) == 0
    assert contents(src) == before
    assert set(os.listdir(dst)) == set(os.listdir(src)) - {"pytorch_model.bin"}
    assert json.loads((dst / "config.json").read_text())["vocab_size"] == 50
    out, err = capsys.readouterr()
    assert err == ""
    assert ("no multiple of 128" in out) == (flag == "128x128")
    reported = {line.split()[2]: line.split()[0] for line in out.splitlines() if len(line.split()) == 3}

    loaded = fp8mm.load(dst)
    assert set(loaded) == set(LINEAR | KEPT)
    for name, array in KEPT.items():
        assert_same_array(loaded[name], array)
    for name, weight in LINEAR.items():
        w, ideal = loaded[name], fp8mm.reference.quantize(weight, block=block).scale
        assert (w.block, w.scale.dtype) == (block, weight.dtype)
        # The least scale of that type that is not below the ideal one.
        below = np.nextafter(w.scale, np.zeros_like(w.scale))
        assert (below.astype(np.float32) < ideal).all() and (ideal <= w.scale.astype(np.float32)).all()
        assert_same_array(w.data, fp8mm.reference.quantize(weight, block=block, scale=w.scale).data)
        exact = weight.astype(np.float64)
        error = np.linalg.norm(fp8mm.dequantize(w) - exact) / (np.linalg.norm(exact) or 1)
        assert reported[name.removesuffix(".weight")] == f"{error:.2%}"
    sizes = sum(len(split_file(path)[1]) for path in dst.glob("*.safetensors"))
    assert json.loads((dst / INDEX).read_text())["metadata"]["total_size"] == sizes


def test_every_other_file_is_copied_or_listed(src, tmp_path, capsys):
    copied = ["1_Pooling/config.json", "2_Dense/model.safetensors", "a/b/c.txt"]
    left_out = ["onnx/model.onnx", "pytorch_model.bin", ".gitattributes"]
    for name in copied + left_out:
        (src / name).parent.mkdir(parents=True, exist_ok=True)
        (src / name).write_text(name)
    (src / "3_Normalize").mkdir()
    (src / "a" / "loop").symlink_to(src)
    (src / "broken").symlink_to("absent")
    os.mkfifo(src / "pipe")
    assert convert(src, src / "fp8") == 0
    assert [(src / "fp8" / name).read_text() for name in copied] == copied
    assert (src / "fp8" / "3_Normalize").is_dir() and not (src / "fp8" / "fp8").exists()
    listed = [line.split()[2] for line in capsys.readouterr().out.splitlines() if line.startswith("Left out")]
    assert sorted(listed) == sorted([*left_out, "a/loop", "broken", "pipe"])


@pytest.mark.parametrize("how", ["rename", "overwrite", "remove"])
@pytest.mark.parametrize(
    "name",
    [
        "model-00001-of-00002.safetensors",
        "model-00002-of-00002.safetensors",
        INDEX,
        "config.json",
        "vocab.txt",
    ],
)
def test_a_source_that_changes_during_the_run(name, how, src, tmp_path, capsys, monkeypatch):
    (src / "vocab.txt").write_text("a")
    path, write = src / name, StreamWriter.write

    def write_and_change(*arguments):
        write(*arguments)
        monkeypatch.undo()
        content, modified = path.read_bytes(), path.stat().st_mtime_ns
        if how == "remove":
            path.unlink()
        elif how == "rename":
            (tmp_path / "new").write_bytes(content)
            os.utime(tmp_path / "new", ns=(modified, modified))
            (tmp_path / "new").replace(path)
        else:
            path.write_bytes(content)
            os.utime(path, ns=(modified, modified + 10**9))

    monkeypatch.setattr(StreamWriter, "write", write_and_change)
    assert convert(src, tmp_path / "dst") != 0
    assert name in capsys.readouterr().err
    assert os.listdir(tmp_path) == ["src"]


@pytest.mark.parametrize(
    ("model_type", "names", "k_first"),
    [("mixtral", ("w1", "w3", "w2"), False), ("llama4", ("gate_proj", "up_proj", "down_proj"), True)],
)
def test_stacked_experts_become_separate_layers(model_type, names, k_first, tmp_path):
    gate, up, down = floats(3, 8, 16), floats(3, 8, 16, seed=1), floats(3, 16, 8, seed=2)
    stacks = {"h.0.experts.gate_up_proj": np.concatenate([gate, up], 1), "h.0.experts.down_proj": down}
    stacks = {name: each.swapaxes(1, 2).copy() if k_first else each for name, each in stacks.items()}
    assert convert(write_model(tmp_path / "src", stacks, model_type=model_type), tmp_path / "dst") == 0
    loaded = fp8mm.load(tmp_path / "dst")
    assert len(loaded) == 9
    for name, stack in zip(names, (gate, up, down), strict=True):
        for expert, weight in enumerate(stack):
            w = loaded[f"h.0.experts.{expert}.{name}.weight"]
            assert_same_array(w.data, fp8mm.reference.quantize(weight).data)


@pytest.mark.parametrize(
    ("layer", "block", "is_flagged"),
    [
        ("k_proj", "16x8", True),
        ("experts.0.w1", "16x8", True),
        ("k_proj", "8x8", False),
        ("v_proj", "16x8", False),
    ],
)
def test_a_note_where_vllm_would_join_layers_inside_a_block(layer, block, is_flagged, tmp_path, capsys):
    src = write_model(tmp_path / "src", {f"h.0.{layer}.weight": floats(24, 8)})
    assert convert(src, tmp_path / "dst", "--block", block) == 0
    assert (f"vLLM can't open the result: it joins h.0.{layer}" in capsys.readouterr().out) == is_flagged


def test_a_full_disk_names_dst_and_leaves_nothing(src, tmp_path):
    program = (
        "import resource, sys, fp8mm.cli, fp8mm._checkpoints.convert;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)); sys.exit(fp8mm.cli.main())"
    )
    command = [sys.executable, "-B", "-c", program, "convert", src, tmp_path / "dst"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (
        1,
        f"fp8mm: can't write {tmp_path / 'dst'}: File too large\n",
    )
    assert os.listdir(tmp_path) == ["src"]


def test_gpt2s_weights_are_transposed(tmp_path, capsys):
    weight = floats(8, 24)
    write_model(tmp_path / "src", {"h.0.attn.c_attn.weight": weight}, model_type="gpt2")
    assert convert(tmp_path / "src", tmp_path / "dst") == 0
    w = fp8mm.load(tmp_path / "dst")["h.0.attn.c_attn.weight"]
    assert_same_array(w.data, fp8mm.reference.quantize(weight.T).data)
    assert "transformers can't open" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent", "dst"], "SRC absent is missing"),
        (["src/config.json", "dst"], "not a folder"),
        (["src", "src"], "is the source"),
        (["src", "link"], "is the source"),
        (["src", "."], "already exists"),
        (["src", "src/config.json"], "already exists"),
        (["src", "a\0b"], "DST is"),
        (["src", "no/dst"], "create it first"),
        (["src", "dst", "--block", "0x128"], "'0x128'"),
        (["src", "dst", "--keep", "gate_proj"], "matches no tensor"),
        (["src", "dst", "--keep", "*"], "no bfloat16"),
        (["fp8", "dst"], "'fc.weight' is part of a quantised layer"),
        (["awq", "dst"], "has a quantization_config"),
        (["nan", "dst"], "'z.weight' holds NaN"),
        (["inf", "dst"], "'z.weight' holds NaN or infinity"),
        (["cut", "dst"], "truncated"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(arguments, words, src, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(src)
    write_model(tmp_path / "fp8", {"fc.weight": codes(2, 2), "fc.weight_scale": scales()})
    write_model(tmp_path / "awq", LINEAR, quantization={"quant_method": "awq"})
    for value in ("nan", "inf"):
        write_model(tmp_path / value, LINEAR, {"z.weight": np.array([[1, float(value)]], BF16)})
    os.truncate(write_model(tmp_path / "cut", LINEAR) / "model.safetensors", 5000)
    before = contents(tmp_path)
    assert convert(*arguments) == 2
    err = capsys.readouterr().err
    assert words in err and err.count("\n") == 1
    assert contents(tmp_path) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_checkpoint(number, tmp_path):
    # The report is longer than a pipe holds, so the run can't end before the signal comes.
    src = write_model(tmp_path / "src", {f"{'long' * 2000}.{i}.weight": floats(4, 4) for i in range(200)})
    # A test run in the background inherits signals that are ignored.
    program = (
        "import signal as s, sys, fp8mm.cli; s.signal(s.SIGINT, s.default_int_handler);"
        "s.signal(s.SIGHUP, s.SIG_DFL); sys.exit(fp8mm.cli.main())"
    )
    command = [sys.executable, "-c", program, "convert", src, tmp_path / "dst"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"layer" in process.stdout.readline() and b"long.0" in process.stdout.readline()
        process.send_signal(number)
        err = process.communicate()[1]
    assert not (tmp_path / "dst").exists()
    if number == signal.SIGKILL:
        assert not list(tmp_path.glob(".fp8mm-*/*/config.json"))
    else:
        assert (process.returncode, err) == (128 + number, b"fp8mm: interrupted\n")
        assert os.listdir(tmp_path) == ["src"]


def test_a_terminal_gets_a_progress_bar(src, tmp_path):
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    subprocess.run([*COMMAND, src, tmp_path / "dst"], stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.close(terminal)
    with open(reader, "rb", buffering=0) as screen:
        assert b"%|" in screen.read(1000)


def test_memory_stays_under_four_times_the_largest_tensor_plus_300_mb(tmp_path):
    large, small = (np.resize(floats(1 << 16, dtype=BF16), (rows, 4096)) for rows in (4096, 2048))
    bound = 4 * large.nbytes + 300e6
    # Even the result is larger than the bound, so holding either model would break it.
    tensors = {"large.weight": large} | {f"{i}.embed.weight": small for i in range(24)}
    src = write_model(tmp_path / "src", tensors | {f"{i}.fc.weight": small for i in range(4)})
    # The kernel's own high-water mark, which counts shared pages as well as private ones.
    program = "import sys, fp8mm.cli; assert not fp8mm.cli.main(); print(open('/proc/self/status').read())"
    out = subprocess.check_output(
        [sys.executable, "-c", program, "convert", src, tmp_path / "dst"], text=True
    )
    peak = 1024 * int(out.partition("VmHWM:")[2].split()[0])
    assert large.nbytes < peak < bound < (tmp_path / "dst" / "model.safetensors").stat().st_size
    for folder in (src, tmp_path / "dst"):
        (folder / "model.safetensors").unlink()
