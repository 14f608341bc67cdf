"""The helpers in support/standin.py, on which the tests of streams and sharing rely."""

import numpy as np
import pytest

from support import standin as driver
from support.settings import MIB

GRID = np.arange(24).reshape(4, 6)


@pytest.mark.parametrize("versioned", [True, False])
@pytest.mark.parametrize(
    "values",
    [
        GRID,
        np.float32(GRID)[::-1, 1::2],
        np.int32(GRID).T,
        GRID % 3 == 0,
        np.broadcast_to(0.5, (3, 2)),
        np.empty((0, 3)),
    ],
)
def test_an_array_comes_back_through_dlpack(gpu, values, versioned):
    array = gpu.array(values, gpu.stream(), versioned)
    np.testing.assert_array_equal(gpu.read(array), values, strict=True)
    assert array.loans == 0


def test_a_capsule_holds_its_array_until_it_is_dropped(gpu):
    array = gpu.array(GRID)
    capsule = array.__dlpack__()
    assert array.loans == 1
    del capsule
    assert array.loans == 0


def test_counts_and_injected_failures(gpu):
    with gpu.counting() as work:
        gpu.read(gpu.array(GRID))
    assert (work.launches, work.copies, work.syncs, work.allocations) == (0, 2, 1, 1)
    gpu.fail("cuMemAlloc")
    with pytest.raises(driver.DriverError, match="OUT_OF_MEMORY"):
        gpu.array(GRID)


def test_a_broken_capture_raises_and_names_the_call(gpu):
    with pytest.raises(driver.DriverError, match="INVALIDATED"), gpu.capture(gpu.stream()):
        gpu.array(GRID)
    assert gpu.violations() == ["cuMemAlloc: it invalidated a graph capture"]


def test_another_process_counts_against_the_device_that_it_sees(serve, standin, new_gpu):
    unused, used = new_gpu(), new_gpu()
    server = serve("--budget", "2MiB", backend=driver.seeing(standin, used, unused))
    server.lease([0])
    assert (unused.slab_bytes(), used.slab_bytes()) == (0, 2 * MIB)
    server.stop()
    assert used.slab_bytes() == 0
