"""Which kernels each kind of Intel GPU is offered and takes. The devices are described, so none is needed."""

import itertools

import pytest

import fp8mm
from c.toolchain import compile_with_core, run
from fp8mm._check.gemm import Query
from fp8mm._check.problems import make_problem
from sycl.harness import DEVICE

WITH_XMX = ["pvc", "bmg_g21", "bmg_g31", "lnl_m", "ptl_h"]
WITHOUT = ["acm_g10", "arl_h", "mtl_h", "pvc_vg", "pvc_old_driver", "gpu", "cpu"]
ROWS = (1, 3, 8, 17, 100, 1000, 20000)
WEIGHTS = ((1024, 1024), (14336, 4096), (4096, 14336), (1000, 2064))
FEED_FORWARD = ("up_row", "down_row", "up_block", "down_block")


def calls(kind, rows=ROWS, invariant=False):
    return [(kind, m, n, k, invariant) for m, (n, k) in itertools.product(rows, WEIGHTS)]


def families(names):
    return {name.partition("_")[0] for name in names}


@pytest.mark.parametrize("architecture", WITH_XMX + WITHOUT)
def test_xmx_kernels_are_offered_only_where_they_run(ask, architecture):
    offered, _ = ask(architecture)
    assert families(offered) - {"xmx"} == {"decode", "selective", "general"}
    assert ("xmx" in families(offered)) == (architecture in WITH_XMX)


def test_old_drivers_are_known_by_either_form_of_version(tmp_path):
    source = tmp_path / "driver.cpp"
    source.write_text("""#include "backends/sycl/xmx/driver.hpp"
int main(int count, char** words) {
  for (int i = 1; i < count; ++i) std::printf("%d", fp8mm::intel::xmx::is_driver_too_old(words[i]));
}""")
    versions = (
        "1.3.27642",
        "1.6.33578+15",
        "24.45.31740",
        "1.6.35096+9",
        "1.14.36300",
        "26.27.39122",
        "unknown",
    )
    assert run(compile_with_core(tmp_path / "driver", source), *versions) == "1110000"


def test_an_xmx_kernel_can_not_be_forced_on_this_device():
    assert "xmx" not in families(fp8mm.kernels(DEVICE))
    with pytest.raises(fp8mm.Error, match="xmx_dense_8x64x32"):
        Query(DEVICE, make_problem(8, 64, 128)).chosen_kernel(kernel="xmx_dense_8x64x32")


@pytest.mark.parametrize(
    "kind", ["dense", "e5m2_a", "grouped", "block", "grouped_block", "weight_only", *FEED_FORWARD]
)
@pytest.mark.parametrize("cores", [8, 20, 128])
def test_dense_products_take_xmx(ask, kind, cores):
    """With a few rows, a narrow layer has too few XMX tiles for a large GPU, and may take a decode kernel."""
    _, chosen = ask("bmg_g21", calls(kind, ROWS[4 if cores > 20 else 2 :]), cores)
    assert families(chosen) == {"xmx"}


def test_every_xmx_tile_is_the_choice_for_something(ask):
    offered, chosen = ask("pvc", calls("dense") + calls("block") + calls("weight_only"))
    assert {name for name in offered if name.startswith("xmx_")} <= set(chosen)


@pytest.mark.parametrize("kind", ["sparse_a", "sparse_b"])
def test_other_products_take_portable_kernels(ask, kind):
    _, chosen = ask("pvc", calls(kind))
    assert families(chosen) == {"decode", "general"}


def test_without_xmx_few_rows_stream_the_weights(ask):
    assert families(ask("acm_g10", calls("dense", ROWS[:2]))[1]) == {"decode"}
    assert families(ask("acm_g10", calls("dense", ROWS[-2:]))[1]) == {"general"}


@pytest.mark.parametrize(("architecture", "family"), [("pvc", "xmx"), ("acm_g10", "general")])
@pytest.mark.parametrize("cores", [8, 128])
def test_an_invariant_row_stays_in_one_family(ask, architecture, family, cores):
    """The families add in different orders."""
    shapes = itertools.product(ROWS, (1, 16, 100, 4096), (0, 16, 48, 4096))
    _, chosen = ask(architecture, [("dense", *shape, True) for shape in shapes], cores)
    assert families(chosen) == {family}
