"""JAX on a real GPU. It is reached by DLPack alone, so its results are in the deck's own memory."""

import numpy as np
import pytest
import torch

from support import reference
from support.real_gpu import CLIPS, TIMES, check_on_host

jax = pytest.importorskip("jax")
jnp = jax.numpy


def check(state, dataset, *arguments):
    assert all(isinstance(values, jax.Array) for values in state.values())
    assert {values.device.platform for values in state.values()} == {"gpu"}
    check_on_host(state, np.asarray, dataset, *arguments)


def test_a_sample_is_of_jax_arrays(deck, large):
    with deck.pin([0, 1]) as pin:
        check(pin.sample(jnp.asarray(CLIPS), jnp.asarray(TIMES)), large)
        check(pin.sample(CLIPS, jnp.asarray(TIMES)), large)


def test_a_sampler_takes_masks_and_answers_in_kind(deck, large):
    sampler, mask = deck.sampler(3, weights="adaptive"), jnp.asarray([True, False, True])
    _, times = sampler.reset(jnp.arange(3))
    sampler.report(jnp.arange(3), times, mask)
    times = times.at[mask].set(sampler.reset(mask)[1])
    check(sampler.sample(times), large, sampler.clips.tolist(), times.tolist())
    assert sampler.stats()["failures"] == 2


def test_a_dropped_result_outlasts_the_work_that_jax_has_queued_on_it(deck, large):
    @jax.jit
    def late_copy(values, matrix):
        slow = jax.lax.fori_loop(0, 200, lambda _, it: jnp.tanh(it @ it), matrix)
        return values + (slow[0, 0] > 2)

    pin, clips, matrix = deck.pin([0, 1]), jnp.asarray(CLIPS), jnp.ones((2048, 2048))
    times = [jnp.asarray(TIMES) + step for step in range(8)]
    copies = [late_copy(pin.sample(clips, it)["root_pos"], matrix) for it in times]
    for it, copy in zip(times, copies, strict=True):
        expected = reference.sample(large.motions, CLIPS, it.tolist())["root_pos"]
        np.testing.assert_allclose(copy, expected, atol=1e-4)


def test_promise_6_results_reuse_their_memory(deck):
    pin, clips, times = deck.pin([0, 1]), jnp.zeros(4096, int), jnp.zeros(4096)

    def free_after(steps):
        for _ in range(steps):
            jax.block_until_ready(pin.sample(clips, times))
            torch.cuda.synchronize()
        return torch.cuda.mem_get_info()[0]

    assert free_after(20) == free_after(200)
