"""PyTorch on a real GPU. tests/python/test_streams.py has the same cases on the stand-in."""

import numpy as np
import pytest
import torch

import motiondeck
from motiondeck.compat.phc import MotionLibReal
from support import ramps
from support.datasets import write_phc
from support.phc import assert_near, load, phc_config, random_motions, robot_tables
from support.process import Backend
from support.real_gpu import CLIPS, TIMES, check, churn, keep_busy, query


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


def test_a_reset_with_ids_on_the_host_changes_its_rows_in_stream_order(tmp_path):
    durations = np.arange(1, 9)
    with ramps.open_deck(ramps.write(tmp_path / "ramps", durations), "cuda:0") as deck:
        deck.pin().release()
        sampler = deck.sampler(600, lookahead=0)
        before = sampler.reset(torch.arange(600))[0].numpy()
        clips, lengths = sampler.clips, sampler.durations
        times = torch.full([600], 0.5, device="cuda:0")
        # Once beforehand, since loading a kernel or growing torch's pool may wait.
        old, new = sampler.sample(times), sampler.sample(times)
        sampler.reset(torch.tensor([0]), clips=int(before[0]))
        envs = torch.arange(1, 600, 2)
        keep_busy()
        sampler.sample(times, out=old)
        drawn, _ = sampler.reset(envs)
        sampler.sample(times, out=new)
        assert not torch.cuda.current_stream().query(), "the reset waited for the stream"
        after = before.copy()
        after[envs.numpy()] = drawn.numpy()
        ramps.assert_at(old["root_pos"].cpu().numpy(), before, np.full(600, 0.5))
        ramps.assert_at(new["root_pos"].cpu().numpy(), after, np.full(600, 0.5))
        assert clips.tolist() == after.tolist()
        assert lengths.tolist() == durations[after].tolist()


def test_masks_reset_and_report_with_no_sync_of_torchs(deck, large):
    envs, mask = torch.arange(3, device="cuda:0"), torch.tensor([False, False, True]).cuda()
    sampler = deck.sampler(3, weights="adaptive")
    before, times = sampler.reset(envs)
    strided = torch.stack([times, times + 1], 1)[:, 0]
    torch.cuda.set_sync_debug_mode("error")
    try:
        sampler.report(envs, strided, mask)
        clips, starts = sampler.reset(mask)
        times.masked_scatter_(mask, starts)
        state, some = sampler.sample(times), sampler.sample(times[1:], slice(1, 3))
        playing = sampler.clips
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert playing.tolist() == before[:2].tolist() + clips.tolist()
    check(state, large, playing.tolist(), times.tolist())
    check(some, large, playing[1:].tolist(), times[1:].tolist())
    assert sampler.stats()["failures"] == 1


def test_lists_reports_and_draws_do_not_wait_for_the_stream(tmp_path, deck, large):
    with ramps.open_deck(ramps.write(tmp_path / "ramps", range(1, 9)), "cuda:0") as other:
        pin, (_, times), sampler = deck.pin([0, 1]), query(), other.sampler(4)
        _, starts = sampler.reset(torch.arange(4, device="cuda:0"))

        def work():
            sampler.report(None, starts, False)
            return pin.sample(CLIPS, times), sampler.draw(5, [0, -0.1])["root_pos"]

        # Once beforehand, since pinning memory or growing torch's pool may wait.
        work()
        keep_busy()
        state, roots = work()
        assert not torch.cuda.current_stream().query(), "a call waited for the stream"
        check(state, large)
        roots = roots.cpu().numpy()
        ramps.assert_at(roots, roots[:, :1, 0].round(), roots[:, :1, 1] + [0, -0.1])


def test_numbers_can_be_captured_and_a_list_is_refused(deck, large):
    (clips, times), graph, pin = query(), torch.cuda.CUDAGraph(), deck.pin([0, 1])
    out = pin.sample(clips, times)
    with torch.cuda.graph(graph):
        with pytest.raises(motiondeck.QueryError, match="cannot be captured"):
            pin.sample(CLIPS, times, out=out)
        pin.sample(clips, 0.5, yaw=1, offset=[0, 2, 1], out=out)
    graph.replay()
    check(out, large, times=[0.5] * 4, yaw=np.ones(4), offset=np.tile([0.0, 2, 1], (4, 1)))


def test_a_given_stream_waits_for_the_inputs(deck, large):
    (clips, times), side, pin = query(), torch.cuda.Stream(), deck.pin([0, 1])
    pin.sample(clips, times + 0, stream=side)
    torch.cuda.synchronize()
    keep_busy()
    state = pin.sample(clips, times + 1, stream=side)
    side.synchronize()
    check(state, large, times=np.add(TIMES, 1))


def test_a_given_stream_keeps_the_inputs_from_reuse(deck, large):
    (clips, times), side, pin = query(), torch.cuda.Stream(), deck.pin([0, 1])
    pin.sample(clips, times + 1, stream=side)
    torch.full_like(times, 7)
    keep_busy(side.cuda_stream)
    state = pin.sample(clips, times + 1, stream=side)
    litter = [torch.full_like(times, 7) for _ in range(64)]
    assert not side.query()
    side.synchronize()
    check(state, large, times=np.add(TIMES, 1))
    del litter


def test_a_given_stream_follows_its_inputs_in_a_capture(deck, large):
    (clips, times), side, pin = query(), torch.cuda.Stream(), deck.pin([0, 1])
    out, graph = pin.sample(clips, times), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(motiondeck.QueryError, match="replays would leave"):
            pin.sample(clips, times, out=out, stream=side)
        side.wait_stream(torch.cuda.current_stream())
        keep_busy()
        times += 1
        pin.sample(clips, times, out=out, stream=side)
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    check(out, large, times=np.add(TIMES, 1))


def test_promise_4_a_bad_row_in_a_pins_last_sample_raises(deck):
    with deck.pin([0]) as pin:
        inputs = query()
        keep_busy()
        pin.sample(*inputs)
    with pytest.raises(motiondeck.QueryError, match="NaN rows"):
        deck.close()


def test_a_reset_with_numpy_is_refused_in_a_capture_of_torch(deck, large):
    sampler, graph = deck.sampler(3), torch.cuda.CUDAGraph()
    clips, starts = sampler.reset(np.arange(3))
    times = torch.from_numpy(starts).cuda()
    out = sampler.sample(times)
    with torch.cuda.graph(graph):
        sampler.sample(times, out=out)
        with pytest.raises(motiondeck.QueryError, match="cannot be captured"):
            sampler.reset(np.arange(3))
    graph.replay()
    check(out, large, clips, starts.tolist())


def test_ranks_sync_in_a_group_with_no_backend_named(deck, tmp_path, monkeypatch):
    """NCCL refuses two ranks on one GPU, so one rank is told that it has company."""
    distributed = torch.distributed
    distributed.init_process_group(init_method=f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        sampler = deck.sampler(3, weights="adaptive")
        sampler.report(None, sampler.reset()[1], True)
        expected = sampler.probabilities
        monkeypatch.setattr(distributed, "get_world_size", lambda group=None: 2)
        sampler.sync()
        np.testing.assert_allclose(sampler.probabilities, expected)
    finally:
        distributed.destroy_process_group()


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
        assert_near(name, state[key].cpu(), tables[name], layout=None)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        times = frames / 30
        with pytest.raises(motiondeck.QueryError, match="cannot be captured"):
            library.get_motion_state(frames, times)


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
