"""Most tests here need vLLM, which `.ci/vllm` installs. These settings keep it to this host's CPU."""

import os

import pytest

SETTINGS = {
    "FP8MM_VLLM": "1",
    "FP8MM_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_TARGET_DEVICE": "cpu",
}


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    return os.environ | SETTINGS | {"VLLM_CACHE_ROOT": str(tmp_path_factory.mktemp("vllm"))}
