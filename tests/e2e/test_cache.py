"""Eviction, trim and the accounts, seen from outside, on both back ends."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import datasets, reference
from support.accuracy import assert_identical, assert_matches
from support.process import refused
from support.settings import MIB, PAGE


def check_accounts(cache):
    sizes = [cache[f"{kind}_bytes"] for kind in ("held", "resident", "allocated", "peak_allocated")]
    assert sizes == sorted(sizes), cache
    assert sizes[-1] <= cache["budget_bytes"], cache
    assert all(size % PAGE == 0 for size in sizes), cache
    assert cache["held_clips"] <= cache["resident_clips"], cache


def check_poses(server, dataset, clips, random, **options):
    clips = np.asarray(clips)
    times = random.random(len(clips)) * [dataset.motions[clip].duration for clip in clips]
    got = server.sample(clips, times, **options)
    assert_matches(got, reference.sample(dataset.motions, clips, times))


def test_a_new_server_has_taken_nothing(tight, backend):
    stats = tight.stats()
    zeros = ["allocated_bytes", "peak_allocated_bytes", "resident_bytes", "held_bytes"]
    zeros += ["resident_clips", "held_clips", "hits", "misses", "evictions"]
    zeros += ["stalls", "stall_seconds"]
    fresh = {"device": backend.device, "budget_bytes": 2 * MIB} | dict.fromkeys(zeros, 0)
    assert stats["caches"] == [fresh]
    assert stats["holders"] == []
    assert stats["host"]["rss_bytes"] > MIB
    assert stats["host"]["available_bytes"] > MIB


def test_a_read_loads_its_clips_once_and_holds_nothing_afterwards(tight):
    tight.sample([0, 1, 1, 0], [0, 0, 1, 1])
    tight.sample([1, 2], [0, 0])
    cache = tight.cache()
    assert (cache["misses"], cache["hits"], cache["evictions"]) == (3, 1, 0)
    assert (cache["resident_clips"], cache["held_clips"], cache["held_bytes"]) == (3, 0, 0)
    assert cache["resident_bytes"] == sum(clip["bytes"] for clip in tight.clips()[:3])


def test_the_least_recently_used_clip_goes_first(tight):
    used = []
    for clip in [*range(10), 0, 1, *range(10, 22), 1, *range(22, 30)]:
        tight.sample([clip], [0])
        used = [earlier for earlier in used if earlier != clip] + [clip]
        resident = tight.resident()
        assert resident == set(used[-len(resident) :])
    cache = tight.cache()
    assert cache["evictions"] == cache["misses"] - cache["resident_clips"] > 0
    largest = max(clip["bytes"] for clip in tight.clips())
    assert cache["resident_bytes"] >= cache["budget_bytes"] - largest - PAGE


def test_trim_gives_back_all_that_is_not_held_and_the_cache_grows_again(tight, large):
    random = np.random.default_rng(0)
    check_poses(tight, large, range(8), random)
    lease = tight.lease([3])
    (cache,) = tight.trim()["caches"]
    assert tight.resident() == {3}
    assert cache["resident_bytes"] == cache["held_bytes"] > 0
    check_poses(tight, large, [3] * 50, random, lease=lease)

    tight.release(lease)
    (cache,) = tight.trim()["caches"]
    assert (cache["allocated_bytes"], cache["resident_clips"], cache["evictions"]) == (0, 0, 0)
    assert cache["peak_allocated_bytes"] > 0
    check_poses(tight, large, range(8), random)
    assert tight.resident() == set(range(8))


def test_promise_1_held_frames_outlast_every_eviction_and_trim(tight, large):
    random = np.random.default_rng(1)
    lease = tight.lease([5])
    frames = np.arange(large.motions[5].frames)[None]
    before = tight.sample([5], frames=frames, lease=lease)
    assert_matches(before, reference.sample(large.motions, [5], frames=frames))
    for _ in range(3):
        for clip in random.permutation(48):
            check_poses(tight, large, [clip] * 4, random)
        tight.trim()
        assert tight.resident() == {5}
        assert_identical(tight.sample([5], frames=frames, lease=lease), before)
    assert tight.cache()["evictions"] > 50


def test_a_read_larger_than_the_budget_goes_through_and_evicts_nothing(tight, large):
    tight.sample([0, 1], [0, 0])
    check_poses(tight, large, [*range(48)] * 5, np.random.default_rng(2))
    assert tight.resident() == {0, 1}
    check_accounts(tight.cache())


def test_a_clip_larger_than_the_budget_can_be_read_but_not_leased(serve, large, large_store):
    server = serve(*large.arguments, "--budget", "32KiB", store=large_store)
    assert server.clip(1)["bytes"] > server.cache()["budget_bytes"]
    assert_matches(server.frames(1), large.motions[1].at_frames)
    refused(server.http.post("/v1/leases", json={"clips": [1]}), 507, "budget_exceeded")


def test_the_real_csv_dataset_is_served_whole_from_1_mib(serve):
    dataset = datasets.g1_csv()
    server = serve(*dataset.arguments, "--budget", "1MiB")
    assert sum(clip["bytes"] for clip in server.clips()) > server.cache()["budget_bytes"] == MIB
    for clip, motion in enumerate(dataset.motions):
        assert_matches(server.frames(clip), motion.at_frames)
    check_poses(server, dataset, [*range(len(dataset.names))] * 20, np.random.default_rng(3))
    assert server.cache()["evictions"] > 0
    check_accounts(server.cache())


@pytest.mark.parametrize(("load", "copies"), [(datasets.g1_csv, 4), (datasets.g1_asap, 8)])
def test_real_clips_stay_right_under_eviction(serve, backend, tmp_path, load, copies):
    dataset = load().repeated(tmp_path, copies)
    server = serve(*dataset.arguments, "--budget", "2MiB", backend=backend)
    assert [clip["name"] for clip in server.clips()] == dataset.names
    random = np.random.default_rng(4)
    lease = server.lease([0, 7])
    order = np.hstack([random.permutation(len(dataset.names)) for _ in range(2)])
    for clips in np.array_split(order, 40):
        check_poses(server, dataset, clips.repeat(3), random)
        check_poses(server, dataset, [0, 7] * 4, random, lease=lease)
        check_accounts(server.cache())
    assert server.cache()["evictions"] > len(dataset.names) / 2


def test_clients_that_ask_for_one_clip_at_once_share_one_load(tight):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: tight.lease([0, 1, 2]), range(8)))
    assert (tight.cache()["misses"], tight.cache()["resident_clips"]) == (3, 3)


def test_promises_2_and_4_hold_while_clients_lease_read_and_trim_at_once(tight, large):
    def trainer(random):
        clips = random.choice(48, random.integers(1, 9), replace=False)
        response = tight.http.post("/v1/leases", json={"clips": clips.tolist(), "ttl_s": 600})
        if response.status_code != 201:
            refused(response, 507, "budget_exceeded")
            return
        lease = response.json()["lease"]
        check_poses(tight, large, clips.repeat(4), random, lease=lease)
        assert tight.resident() >= set(clips)
        tight.release(lease)

    def reader(random):
        check_poses(tight, large, random.choice(48, random.integers(1, 12)), random)

    def janitor(random):
        check_accounts(tight.trim()["caches"][0] if random.random() < 0.1 else tight.cache())

    def client(seed, act):
        random = np.random.default_rng(seed)
        for _ in range(60):
            act(random)

    acts = [trainer, trainer, trainer, trainer, reader, reader, janitor]
    with ThreadPoolExecutor(len(acts)) as pool:
        list(pool.map(client, range(len(acts)), acts))

    assert tight.cache()["evictions"] > 100
    stats = tight.trim()
    check_accounts(stats["caches"][0])
    assert (stats["holders"], stats["caches"][0]["allocated_bytes"]) == ([], 0)
