"""vLLM's own layers and loaders on fp8mm, in one process for each rank."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM; run .ci/vllm")


@pytest.mark.parametrize("ranks", [1, 2])
def test_layers(ranks, environment, tmp_path):
    script = Path(__file__).with_name("layers_on_a_rank.py")
    command = [sys.executable, "-m", "pytest", "-q", "-x", "--tb=short", "-p", "no:cacheprovider", script]
    shared = environment | {"WORLD_SIZE": str(ranks), "STORE": str(tmp_path / "store")}
    logs = [tmp_path / f"{rank}.log" for rank in range(ranks)]
    processes = []
    for rank, log in enumerate(logs):
        with log.open("w") as file:
            processes.append(
                subprocess.Popen(command, env=shared | {"RANK": str(rank)}, stdout=file, stderr=file)
            )
    try:
        statuses = [process.wait(timeout=900) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(statuses), "\n".join(log.read_text() for log in logs)
