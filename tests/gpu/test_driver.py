"""What only NVIDIA's driver can say: which of our calls break a capture, wait, or hang an exit."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

import motiondeck
from support import datasets
from support.process import PATIENCE_S
from support.real_gpu import check, churn, keep_busy, query
from support.settings import MIB


def mapped(deck):
    return deck.stats()["caches"][0]["allocated_bytes"]


def test_mapping_and_unmapping_on_another_thread_leave_a_capture_whole(open_deck, large):
    deck = open_deck("cuda:0", budget="16MiB")
    (clips, times), graph, pin = query(), torch.cuda.CUDAGraph(), deck.pin([0, 1])
    out = pin.sample(clips, 0)

    def grow_and_trim():
        with deck.pin():
            grown = mapped(deck)
        churn(deck)
        return grown, mapped(deck)

    before = mapped(deck)
    with ThreadPoolExecutor(1) as other, torch.cuda.graph(graph):
        pin.sample(clips, times, out=out)
        grown, trimmed = other.submit(grow_and_trim).result()
    assert before == trimmed < grown
    graph.replay()
    check(out, large)


def test_collecting_another_deck_leaves_a_capture_whole(deck, large):
    (clips, times), graph, pin = query(), torch.cuda.CUDAGraph(), deck.pin([0, 1])
    out = pin.sample(clips, 0)
    other = motiondeck.open(device="cuda:0", budget="4MiB")
    other.pin().sample(clips, times)
    with torch.cuda.graph(graph):
        pin.sample(clips, times, out=out)
        del other
        gc.collect()
    graph.replay()
    check(out, large)


def test_growing_the_cache_does_not_wait_for_the_trainers_kernels(open_deck):
    deck = open_deck("cuda:0", budget="16MiB")
    deck.pin([0]).release()
    before = mapped(deck)
    keep_busy()
    with deck.pin():
        assert not torch.cuda.current_stream().query(), "the load waited for the trainer"
        assert mapped(deck) > before


def test_promise_2_the_drivers_count_follows_the_caches(open_deck):
    deck = open_deck("cuda:0", budget="4MiB")
    torch.cuda.synchronize()
    free = torch.cuda.mem_get_info()[0]
    for first in range(8):
        with deck.pin(range(first, first + 5)):
            assert 2 * MIB < free - torch.cuda.mem_get_info()[0] <= 4 * MIB
    deck.trim()
    assert torch.cuda.mem_get_info()[0] == free


def test_a_process_exits_cleanly_while_clips_are_loading_ahead(deck, large):
    script = f"""
import motiondeck
deck = motiondeck.open({str(large.folder)!r}, robot={str(datasets.DEMO_ROBOT)!r}, fps=30,
    source_quat="xyzw", source_joint_order="mjcf", device="cuda:0", budget="4MiB")
sampler = deck.sampler(2)
for _ in range(5):
    sampler.sample(sampler.reset()[1])
sampler.reset()
"""

    def run(_):
        command = [sys.executable, "-c", script]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
        return ended.returncode, ended.stderr

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(run, range(100))) == {(0, "")}
