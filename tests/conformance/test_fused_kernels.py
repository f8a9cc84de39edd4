"""Every variant in the kernel table, forced, inside each kind of layer."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from fp8mm._check import fusing
from fp8mm._check.intake import few_variants, kinds_taken
from fp8mm._check.layers import make_layer
from fp8mm._check.variants import Forcing


@pytest.fixture
def forcing(device, kernel, any_kind):
    """A schedule that splits k may refuse a short layer, so the library also picks one."""
    return Forcing(device, kernel, any_kind, [kernel.name, *few_variants(device, kernel, any_kind)])


@pytest.mark.edge
def test_the_first_layer_of_each_sort(forcing):
    firsts = [list(itertools.islice(cases(forcing), 1)) for cases in fusing.SOURCES]
    if not firsts[3]:
        # The only layer from floats then has max_sms, which a kernel may refuse.
        firsts[2] += [case._replace(options={}) for case in firsts[2]]
    fusing.check_cases(forcing, list(itertools.chain(*firsts)))
    forcing.assert_each_ran(1)
    # From floats, a's scales are float32, which a kernel for e8m0 need not take.
    from_floats = bool(firsts[2] or firsts[3]) and "mx" not in forcing.kind
    assert forcing.runs[forcing.kernel.name] >= len(firsts[0] + firsts[1]) + from_floats, forcing.refusals


def test_the_other_layers(forcing):
    """A kernel's other kinds share its epilogue, so they take turns at that."""
    epilogues, *others = (list(cases(forcing))[1:] for cases in fusing.SOURCES)
    turn = list(kinds_taken(forcing.device, forcing.kernel)).index(forcing.kind)
    epilogues = epilogues if forcing.main else epilogues[turn % 4 :: 4]
    fusing.check_cases(forcing, list(itertools.chain(epilogues, *others)))
    assert forcing.runs[forcing.kernel.name], forcing.refusals


def test_a_gate_and_a_residual_on_every_schedule(device, kernel):
    forcing = Forcing(device, kernel, next(iter(kinds_taken(device, kernel))))
    fusing.check_cases(forcing, list(itertools.islice(fusing.epilogues(forcing), 2)))
    forcing.assert_each_ran(2)


def test_with_k_0_no_scale_counts_or_a_refusal(device, kernel, dense):
    forcing = Forcing(device, kernel, dense, [kernel.name])
    for k in (forcing.intake.short_k, 0):
        layer = make_layer(
            forcing.problem(3, 2 * kernel.tile_n, k, scale_dtypes=["float32"] * 2), output_activation="swiglu"
        )
        scales = {
            name: np.full_like(x, np.inf)
            for name in ("a_scale", "b_scale")
            if (x := getattr(layer, name)) is not None
        }
        forcing.check(layer if k else replace(layer, **scales))
    forcing.assert_each_ran(1)


def test_a_nan_stays_in_its_row_under_a_gate(device, kernel, dense):
    forcing = Forcing(device, kernel, dense, [kernel.name])
    layer = make_layer(
        forcing.problem(kernel.tile_m + 3, 256, forcing.intake.short_k), output_activation="swiglu"
    )
    # A NaN need not count where it meets an element that 2:4 weights dropped.
    layer.a[..., 1, :4] = np.nan if layer.sparse == "b" else (np.nan, 0, 0, 0)
    forcing.check(layer)
    forcing.assert_each_ran(1)
