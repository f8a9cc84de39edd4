"""Options and settings that every test shares."""

import os

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        help="run the conformance suite only on this device, such as cpu, cuda or cuda:1; may be repeated",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "edge: a short pass over every kernel, for memory and race checkers")
    if getattr(config.option, "numprocesses", None):
        # Workers inherit these. In each, numpy and torch would otherwise spin one thread on every core.
        for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
            os.environ.setdefault(name, "1")
