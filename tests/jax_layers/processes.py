"""Runs a test module's function in new processes, which can reach each other on loopback."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import fp8mm


def run_ranks(module, count, *arguments, **environment):
    """Runs `python -m module RANK ARGUMENTS` for each rank. All must succeed."""
    path = [str(Path(fp8mm.__file__).parents[1]), str(Path(__file__).parents[1]), *sys.path]
    # gRPC would send even loopback traffic to a proxy.
    inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment = inherited | environment | {"PYTHONPATH": os.pathsep.join(path)}
    with tempfile.TemporaryFile("a+") as log:
        commands = [[sys.executable, "-m", module, str(rank), *map(str, arguments)] for rank in range(count)]
        ranks = [subprocess.Popen(command, env=environment, stdout=log, stderr=log) for command in commands]
        try:
            statuses = [rank.wait(timeout=300) for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()
        log.seek(0)
        output = log.read()
    assert statuses == [0] * count and all(f"rank {rank} passed" in output for rank in range(count)), output
