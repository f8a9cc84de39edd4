"""Every variant in the kernel table, forced, inside each kind of layer."""

import itertools

import numpy as np
import pytest

from fp8mm._check import fusing
from fp8mm._check.intake import few_variants, kinds_taken
from fp8mm._check.layers import make_layer
from fp8mm._check.variants import Forcing


@pytest.fixture
def forcing(device, kernel, dense):
    main = dense == next(iter(kinds_taken(device, kernel)))
    return Forcing(device, kernel, dense, () if main else few_variants(device, kernel, dense))


def test_activations_gates_residuals_and_masks(forcing, thorough):
    count = None if forcing.main or thorough else 2
    cases = [*itertools.islice(fusing.epilogues(forcing), count), *fusing.masks(forcing)]
    fusing.check_cases(forcing, cases)
    forcing.assert_each_ran(2)


def test_layers_from_floats(forcing, thorough):
    """A schedule that splits k may refuse these short ones, so the library also picks one."""
    forcing = Forcing(forcing.device, forcing.kernel, forcing.kind, [forcing.kernel.name, *forcing.runs])
    count = None if forcing.main or thorough else 1
    cases = [
        case
        for cases in (fusing.prologues, fusing.blocks)
        for case in itertools.islice(cases(forcing), count)
    ]
    if not cases:
        pytest.skip("no float input becomes this kind of problem")
    fusing.check_cases(forcing, cases)
    # From floats, a's scales are float32, which a kernel for e8m0 need not take.
    assert forcing.runs[forcing.kernel.name] or "mx" in forcing.kind, forcing.refusals


def test_a_nan_stays_in_its_row_under_a_gate(device, kernel):
    kind = next(iter(kinds_taken(device, kernel)))
    if kind == "selective":
        pytest.skip("it meets activations in feed_forward")
    forcing = Forcing(device, kernel, kind, [kernel.name])
    layer = make_layer(
        forcing.problem(kernel.tile_m + 3, 256, forcing.intake.short_k), output_activation="swiglu"
    )
    layer.a[..., 1, :4] = np.nan, 0, 0, 0
    forcing.check(layer)
    forcing.assert_each_ran(1)


@pytest.mark.edge
def test_each_kind_of_schedule_in_a_layer(device, kernel, dense, thorough):
    forcing = Forcing(device, kernel, dense, [kernel.name, *few_variants(device, kernel, dense)])
    if not (forcing.main or thorough):
        pytest.skip("the tests above have run these")
    sources = (fusing.epilogues, fusing.masks, fusing.prologues, fusing.blocks)
    fusing.check_cases(forcing, [case for cases in sources for case in itertools.islice(cases(forcing), 1)])
    forcing.assert_each_ran(1)
