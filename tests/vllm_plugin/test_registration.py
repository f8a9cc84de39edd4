"""The plug-in's switch and its messages. None of this needs vLLM."""

import importlib.metadata
import sys
import tomllib
from pathlib import Path

import pytest

from fp8mm._vllm import register


@pytest.fixture
def messages(monkeypatch, caplog, tmp_path):
    """Registers beside a vLLM of this version, of which nothing can be imported."""

    def run(switch, version):
        monkeypatch.setenv("FP8MM_VLLM", switch)
        (tmp_path / "vllm-0.dist-info").mkdir()
        (tmp_path / "vllm-0.dist-info" / "METADATA").write_text(f"Name: vllm\nVersion: {version}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setitem(sys.modules, "vllm", None)
        register()
        return caplog.messages

    return run


def test_the_wheels_entry_point_leads_here():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["vllm.general_plugins"]["fp8mm"]
    assert importlib.metadata.EntryPoint("fp8mm", target, "vllm.general_plugins").load() is register


@pytest.mark.parametrize("switch", ["", "0"])
def test_it_is_silent_when_off(messages, switch):
    assert messages(switch, "0.1.0") == []


@pytest.mark.parametrize(
    ("switch", "version", "words"),
    [
        ("yes", "0.32.0", "FP8MM_VLLM is 'yes'; set it to 1 or 0"),
        ("1", "0.31.2", "vLLM is 0.31.2; install a release from 0.32 to 0.35"),
        ("1", "0.36.0rc1+cpu", "vLLM is 0.36.0rc1+cpu; install"),
        ("1", "dev", "vLLM is dev; install"),
        ("1", "0.35.1", "vLLM 0.35.1 lacks a part that fp8mm needs"),
    ],
)
def test_one_message_says_why_it_is_not_in_use(messages, switch, version, words):
    (message,) = messages(switch, version)
    assert words in message and "vLLM keeps its own kernels" in message
