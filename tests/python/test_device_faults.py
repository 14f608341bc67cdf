"""A driver that runs out of memory below the budget, or fails a copy."""

import numpy as np
import pytest

import motiondeck
from support import ramps
from support.settings import MIB
from support.standin import UNKNOWN

# About 10 MiB in all.
CLIPS, SECONDS = 100, 140


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return ramps.write(tmp_path_factory.mktemp("ramps") / "clips", [SECONDS] * CLIPS)


@pytest.fixture
def deck(folder, gpu):
    with ramps.open_deck(folder, gpu.name, budget="16MiB") as deck:
        yield deck


def assert_reads(pin, clips):
    clips = np.array(clips)
    times = np.linspace(0, SECONDS, len(clips))
    ramps.assert_at(pin.sample(clips, times)["root_pos"], clips, times)


def cache(deck):
    return deck.stats()["caches"][0]


def test_a_full_gpu_is_a_budget_error_that_loses_nothing(deck, gpu):
    gpu.set_memory(4 * MIB)
    training = deck.pin(range(5))
    deck.pin(range(5, 10)).release()
    held = ramps.held_bytes(deck)
    with pytest.raises(motiondeck.BudgetError, match=r"OUT_OF_MEMORY.*free memory on the GPU"):
        deck.pin()
    assert (ramps.held_bytes(deck), cache(deck)["evictions"]) == (held, 0)
    assert_reads(training, range(5))

    gpu.set_memory(16 * MIB)
    assert_reads(deck.pin(), range(CLIPS))


def test_pins_and_samplers_go_on_in_what_a_full_gpu_has_given(deck, gpu):
    gpu.set_memory(4 * MIB)
    training = deck.pin(range(5))
    for first in range(0, CLIPS, 10):
        with deck.pin(range(first, first + 10)) as pin:
            assert_reads(pin, range(first, first + 10))
    assert cache(deck)["evictions"] > 0

    sampler = deck.sampler(4)
    for _ in range(30):
        ramps.assert_playing(sampler, *sampler.reset())
    assert_reads(training, range(5))
    assert gpu.slab_bytes() == 4 * MIB


def test_a_reset_that_a_full_gpu_refuses_leaves_every_environment_as_it_was(deck, gpu):
    gpu.set_memory(2 * MIB)
    sampler = deck.sampler(CLIPS, lookahead=0)
    playing = sampler.reset(clips=np.arange(CLIPS) % 3)
    with pytest.raises(motiondeck.BudgetError, match="OUT_OF_MEMORY"):
        sampler.reset(clips=np.arange(CLIPS))
    ramps.assert_playing(sampler, *playing)


@pytest.mark.parametrize("call", ["cuMemcpyHtoDAsync", "cuStreamSynchronize"])
@pytest.mark.parametrize("after", range(3))
def test_promise_4_a_failed_copy_fails_its_own_pin_alone(deck, gpu, call, after):
    training = deck.pin(range(5))
    held = ramps.held_bytes(deck)
    gpu.fail(call, after, UNKNOWN)
    with pytest.raises(motiondeck.Error, match=r"CUDA could not .*motiondeck doctor"):
        deck.pin()
    assert ramps.held_bytes(deck) == held
    assert_reads(training, range(5))
    assert_reads(deck.pin(), range(CLIPS))


@pytest.mark.parametrize("budget", [2, "1000TiB"])
def test_a_budget_that_the_device_cannot_give_is_a_budget_error(folder, device, budget):
    with pytest.raises(motiondeck.BudgetError, match=r"(raise|lower) the budget"):
        ramps.open_deck(folder, device, budget=budget)
