"""Choosing a device and a budget, and a driver that fails."""

import signal

import pytest

from support.accuracy import assert_matches
from support.process import Backend, arrays, refused
from support.settings import MIB

OUT_OF_MEMORY, UNKNOWN = 2, 999


def test_auto_takes_the_cpu_with_no_driver_and_says_why(serve, no_driver):
    server = serve(backend=Backend("auto"))
    assert server.cache()["device"] == "cpu"
    assert "driver" in server.stderr


def test_auto_takes_a_usable_gpu(serve, cuda):
    assert serve(backend=Backend("auto", cuda.env)).cache()["device"] == "cuda:0"


def test_auto_takes_the_cpu_for_a_budget_below_cudas_granularity(serve, cuda):
    server = serve("--budget", "1MiB", backend=Backend("auto", cuda.env))
    assert (server.cache()["device"], server.cache()["budget_bytes"]) == ("cpu", MIB)
    assert "2.0 MiB" in server.stderr


def test_auto_takes_the_cpu_when_the_driver_is_too_old(serve, standin):
    old = standin.with_env(MOTIONDECK_STANDIN_DRIVER_VERSION=11080)
    server = serve(backend=Backend("auto", old.env))
    assert server.cache()["device"] == "cpu"
    assert "driver" in server.stderr


def test_the_default_budget_is_a_quarter_of_the_gpu(serve, standin):
    server = serve(backend=standin.with_env(MOTIONDECK_STANDIN_MEMORY=400 * MIB))
    assert server.cache()["budget_bytes"] == 100 * MIB


def test_a_budget_rounds_down_to_cudas_granularity(serve, cuda):
    assert serve("--budget", "5MiB", backend=cuda).cache()["budget_bytes"] == 4 * MIB


def test_a_second_gpu(serve, standin, demo):
    server = serve(backend=Backend("cuda:1", standin.env))
    assert_matches(server.frames(0), demo.motions[0].at_frames)
    assert server.cache()["device"] == "cuda:1"


def test_a_gpu_that_is_full_refuses_a_lease_and_recovers(serve, standin, demo):
    full = standin.with_env(MOTIONDECK_STANDIN_FAIL=f"cuMemCreate:1:{OUT_OF_MEMORY}")
    server = serve(backend=full)
    response = server.http.post("/v1/leases", json={"clips": [0]})
    assert "out of memory" in refused(response, 507, "budget_exceeded").lower()
    assert (server.cache()["allocated_bytes"], server.stats()["holders"]) == (0, [])
    lease = server.lease([0])
    assert_matches(server.sample([0], [1], lease=lease), demo.motions[0].sample([1]))


def test_a_gpu_that_refuses_a_slab_below_the_budget_costs_no_lease(
    serve, standin, large, large_store
):
    """The driver refuses the second slab once, and unheld clips make room instead."""
    full = standin.with_env(MOTIONDECK_STANDIN_FAIL=f"cuMemCreate:2:{OUT_OF_MEMORY}")
    server = serve(*large.arguments, "--budget", "4MiB", backend=full, store=large_store)
    for clip, motion in enumerate(large.motions[:24]):
        lease = server.lease([clip])
        assert_matches(server.sample([clip], [1], lease=lease), motion.sample([1]))
        server.release(lease)
    assert server.cache()["evictions"] > 0


@pytest.mark.parametrize(
    "call", ["cuMemcpyHtoDAsync:2", "cuMemMap:1", "cuMemSetAccess:1", "cuLaunchKernel:2"]
)
def test_promise_4_a_failed_driver_call_is_an_error_and_leaks_nothing(serve, standin, demo, call):
    server = serve(backend=standin.with_env(MOTIONDECK_STANDIN_FAIL=f"{call}:{UNKNOWN}"))
    responses = [server.http.get(f"/v1/clips/{clip}/frames") for clip in range(4)]
    (failed,) = (response for response in responses if response.is_error)
    refused(failed, 500, "internal")
    for response, motion in zip(responses, demo.motions, strict=False):
        if response is not failed:
            assert_matches(arrays(response), motion.at_frames)
    assert server.trim()["caches"][0]["allocated_bytes"] == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_stops_a_server_cleanly_with_leases_out(serve, backend, stop):
    server = serve(backend=backend)
    server.sample([0], [0], lease=server.lease([0, 1]))
    assert server.stop(stop) == 0
