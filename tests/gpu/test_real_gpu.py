"""PyTorch on a real GPU. tests/python/test_streams.py has the same cases on the stand-in."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import motiondeck
from motiondeck.compat.phc import MotionLibReal
from support import reference
from support.accuracy import assert_matches
from support.datasets import write_phc
from support.phc import assert_near, load, phc_config, random_motions, robot_tables
from support.process import Backend, run

CLIPS, TIMES = [1, 0, 1, 0], [0.25, 1.5, 60.125, 99.0]


def query(device="cuda:0"):
    return torch.tensor(CLIPS, device=device), torch.tensor(TIMES, device=device)


def check(state, dataset, clips=CLIPS, times=TIMES, device="cuda:0"):
    assert {values.device for values in state.values()} == {torch.device(device)}
    found = {name: values.cpu().numpy() for name, values in state.items()}
    assert_matches(found, reference.sample(dataset.motions, clips, times))


def keep_busy():
    """Holds up the current stream for about a second."""
    torch.cuda._sleep(2_000_000_000)


def churn(deck):
    """Reuses every page that is not held, then gives back what it can."""
    for clip in range(2, len(deck)):
        deck.pin([clip]).release()
    deck.trim()


def test_doctor_passes():
    done = run("doctor", "--device", "cuda:0")
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_sample_follows_its_side_stream_and_does_not_wait(deck, large):
    side = torch.cuda.Stream()
    with deck.pin([0, 1]) as pin, torch.cuda.stream(side):
        clips, later = query()
        times = torch.zeros_like(later)
        # Once beforehand, since loading a kernel or growing torch's pool may wait.
        pin.sample(clips, times)
        keep_busy()
        times.copy_(later)
        state = pin.sample(clips, times)
        assert not side.query(), "the sample waited for its stream"
        check(state, large)


def test_promise_1_a_released_pin_outlasts_its_launch(deck, large):
    with torch.cuda.stream(torch.cuda.Stream()):
        with deck.pin([0, 1]) as pin:
            inputs = query()
            keep_busy()
            state = pin.sample(*inputs)
        churn(deck)
        check(state, large)


def test_promise_4_a_bad_row_is_nan_and_a_later_call_raises(deck):
    with deck.pin([0]) as pin:
        state = pin.sample(*query())
        assert state["root_pos"].isnan().all(dim=1).tolist() == [True, False, True, False]
        with pytest.raises(motiondeck.QueryError, match="NaN rows"):
            pin.sample(*query())


def test_promise_1_a_graph_replays_across_release_eviction_and_trim(deck, large):
    (clips, times), graph = query(), torch.cuda.CUDAGraph()
    with deck.pin([0, 1]) as pin:
        out = pin.sample(clips, times)
        with torch.cuda.graph(graph):
            pin.sample(clips, times, out=out)
    churn(deck)
    times += 1
    graph.replay()
    check(out, large, times=np.add(TIMES, 1))
    pin.release(graphs_done=True)
    assert deck.stats()["caches"][0]["held_clips"] == 0


def test_loads_and_trims_on_another_thread_leave_a_capture_whole(deck, large):
    (clips, times), graph = query(), torch.cuda.CUDAGraph()
    pin = deck.pin([0, 1])
    out = pin.sample(clips, torch.zeros_like(times))
    with ThreadPoolExecutor(1) as other, torch.cuda.graph(graph):
        pin.sample(clips, times, out=out)
        other.submit(churn, deck).result()
    graph.replay()
    check(out, large)


def test_two_devices_keep_apart_and_leave_torchs_own_current(open_deck, large):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    pins = {device: open_deck(device).pin([0, 1]) for device in ("cuda:0", "cuda:1")}
    for device, pin in pins.items():
        check(pin.sample(*query(device)), large, device=device)
        assert torch.cuda.current_device() == 0
    with pytest.raises(motiondeck.QueryError, match="cuda:1"):
        pins["cuda:0"].sample(*query("cuda:1"))


def test_a_sampler_resets_and_reports_on_a_side_stream(deck, large):
    with deck.sampler(3, weights="adaptive") as sampler, torch.cuda.stream(torch.cuda.Stream()):
        envs = torch.arange(3, device="cuda:0")
        for _ in range(10):
            clips, starts = sampler.reset(envs)
            check(sampler.sample(starts), large, clips.tolist(), starts.tolist())
            assert torch.equal(sampler.clips, clips)
            sampler.report(envs, starts, envs == 0)
        assert sampler.stats()["failures"] == 10


def test_a_samplers_graph_follows_its_resets(deck, large):
    envs, graph = torch.arange(3, device="cuda:0"), torch.cuda.CUDAGraph()
    sampler = deck.sampler(3)
    _, times = sampler.reset(envs)
    out = sampler.sample(times)
    with torch.cuda.graph(graph):
        sampler.sample(times, out=out)
        with pytest.raises(motiondeck.QueryError, match="cannot be captured"):
            sampler.reset(envs)
    for _ in range(5):
        clips, starts = sampler.reset(envs)
        times.copy_(starts)
        graph.replay()
        check(out, large, clips.tolist(), starts.tolist())


def test_a_drop_in_class_gives_the_originals_tables_after_clearing_its_cache(tmp_path):
    motions = random_motions({"walk": 40, "hop": 90})
    config = phc_config(write_phc(tmp_path / "clips.pkl", motions), device="cuda:0")
    library = load(MotionLibReal(config, budget="8MiB"), 2)
    library.clear_cache()
    frames = torch.arange(90, device="cuda:0")
    state = library.get_motion_state(torch.ones_like(frames), frames / 30)
    assert all(values.is_cuda for values in state.values())
    tables = robot_tables(motions["hop"])
    for key, name in [("rg_pos", "body_pos"), ("rb_rot", "body_rot"), ("dof_vel", "dof_vel")]:
        assert_near(name, state[key].cpu(), tables[name])


def test_an_attached_client_reads_the_servers_copy_and_outlives_it(serve, large, tmp_path):
    socket = tmp_path / "deck.sock"
    options = ["--socket", socket, "--budget", "2MiB"]
    options += ["--source-quat", "xyzw", "--source-joint-order", "mjcf"]
    server = serve(*large.arguments, *options, backend=Backend("cuda:0"))
    with motiondeck.connect(socket, device="cuda:0") as deck, deck.pin([0, 1]) as pin:
        assert server.cache()["held_clips"] == 2, "the client fell back to a cache of its own"
        check(pin.sample(*query()), large)
        server.stop()
        check(pin.sample(*query()), large)
