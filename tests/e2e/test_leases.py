"""Leases, and the promises that rest on them, on both back ends."""

import re
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from support.accuracy import assert_matches
from support.process import eventually, refused, succeeded
from support.settings import KIB, MIB, PAGE


def owners(server):
    return {holder["owner"] for holder in server.stats()["holders"]}


def assert_gone(server, lease):
    for response in [
        server.http.put(f"/v1/leases/{lease}"),
        server.http.delete(f"/v1/leases/{lease}"),
        server.http.post("/v1/sample", json={"clips": [0], "times": [0], "lease": lease}),
    ]:
        refused(response, 410, "lease_gone")


def test_a_lease_from_start_to_end(tight, large, backend):
    response = tight.http.post("/v1/leases", json={"clips": [4, 2, 4], "owner": "evaluation"})
    answer = succeeded(response, 201).json()
    lease = answer["lease"]
    assert answer == {"lease": str(lease), "ttl_s": 60}
    held = [clip for clip in tight.clips() if clip["pins"]]
    assert [(c["id"], c["pins"], c["resident"]) for c in held] == [(2, 1, True), (4, 1, True)]

    (holder,) = tight.stats()["holders"]
    assert holder.pop("age_s") >= 0
    cost = sum(clip["bytes"] for clip in held) + PAGE
    assert holder == {"owner": "evaluation", "device": backend.device, "clips": 2, "bytes": cost}
    assert (tight.cache()["held_bytes"], tight.cache()["held_clips"]) == (cost, 2)

    assert_matches(tight.sample([4], [1.23], lease=lease), large.motions[4].sample([1.23]))
    assert succeeded(tight.http.put(f"/v1/leases/{lease}")).json() == answer

    tight.release(lease)
    assert_gone(tight, lease)
    assert tight.stats()["holders"] == []
    assert (tight.cache()["held_clips"], tight.cache()["resident_clips"]) == (0, 2)


def test_a_shared_clip_is_one_copy_held_until_its_last_lease_ends(tight):
    first, second = tight.lease([0, 1]), tight.lease([1])
    sizes = [clip["bytes"] for clip in tight.clips()]
    assert tight.clip(1)["pins"] == 2
    assert tight.cache()["resident_bytes"] == sizes[0] + sizes[1] + 2 * PAGE
    tight.release(first)
    tight.trim()
    assert tight.resident() == {1}
    tight.release(second)
    tight.trim()
    assert tight.resident() == set()


def test_promise_4_a_clip_outside_the_lease_is_an_error_even_if_resident(tight):
    lease = tight.lease([0])
    tight.lease([17])
    body = {"clips": [0, 17], "times": [0, 0], "lease": lease}
    assert "17" in refused(tight.http.post("/v1/sample", json=body), 400, "bad_request")
    tight.sample([0], [0], lease=lease)


def test_a_lease_of_an_earlier_server_is_gone_and_not_someone_elses(serve):
    earlier, later = serve(), serve()
    lease = earlier.lease([0])
    later.lease([0])
    assert_gone(later, lease)
    assert_gone(later, "never-given")
    assert later.clip(0)["pins"] == 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"ttl_s": 0}, "ttl_s"),
        ({"ttl_s": -1}, "ttl_s"),
        ({"ttl_s": 1e300}, "ttl_s"),
        ({"ttl": 5}, "ttl"),
    ],
    ids=str,
)
def test_400_for_a_bad_lease(demo_server, change, named):
    response = demo_server.http.post("/v1/leases", json={"clips": [0]} | change)
    assert named in refused(response, 400, "bad_request")
    assert demo_server.stats()["holders"] == []


def test_429_stops_a_client_that_leases_and_never_releases(serve):
    server = serve("--budget", "1GiB")
    first = server.lease([0], ttl_s=3600)
    # httpx would take most of this test's time.
    with closing(HTTPConnection(urlsplit(server.url).netloc)) as connection:
        for _ in range(20_000):
            connection.request("POST", "/v1/leases", b'{"clips": [0], "ttl_s": 3600}')
            response = connection.getresponse()
            response.read()
            if response.status != 201:
                break
    refused(server.http.post("/v1/leases", json={"clips": [0]}), 429, "busy")
    server.release(first)
    server.lease([0])


def test_promise_3_a_lease_that_cannot_fit_evicts_nothing_and_says_why(tight):
    tight.lease(range(4), owner="policy")
    tight.lease([4], owner="discriminator")
    tight.sample([5, 6, 7], [0, 0, 0])
    clips, before = tight.clips(), tight.cache()

    response = tight.http.post("/v1/leases", json={"clips": list(range(8, 48))})
    message = refused(response, 507, "budget_exceeded")

    assert tight.clips() == clips
    for key in ("resident_bytes", "held_bytes", "allocated_bytes", "evictions"):
        assert tight.cache()[key] == before[key], key
    assert owners(tight) == {"policy", "discriminator"}
    assert "policy" in message
    assert "discriminator" in message
    sizes = [
        float(number) * {"KiB": KIB, "MiB": MIB}[unit]
        for number, unit in re.findall(r"([\d.]+) ([KM]iB)", message)
    ]
    needed = sum(clip["bytes"] for clip in clips[8:])
    free = before["budget_bytes"] - before["held_bytes"]
    assert pytest.approx(needed, rel=0.04) in sizes, message
    assert pytest.approx(free, rel=0.04) in sizes, message


def test_promise_2_a_lease_fits_to_the_last_page_and_no_further(serve, large, large_store):
    def server_with(budget):
        return serve(*large.arguments, "--budget", budget, store=large_store)

    cost = sum(clip["bytes"] for clip in server_with("1MiB").clips()[:3]) + PAGE
    exact, short = server_with(cost), server_with(cost - 1)
    exact.lease([0, 1, 2])
    assert exact.cache()["held_bytes"] == exact.cache()["peak_allocated_bytes"] == cost
    refused(short.http.post("/v1/leases", json={"clips": [0, 1, 2]}), 507, "budget_exceeded")


def test_promise_5_an_abandoned_lease_expires_and_frees_its_clips(tight):
    lease = tight.lease([0, 1], ttl_s=1)
    eventually(lambda: tight.cache()["held_bytes"] == 0)
    assert tight.stats()["holders"] == []
    assert not any(clip["pins"] for clip in tight.clips())
    assert_gone(tight, lease)
    assert tight.trim()["caches"][0]["allocated_bytes"] == 0


def test_promise_5_the_next_client_gets_an_abandoned_leases_memory(tight):
    tight.lease_the_whole_budget(ttl_s=1)
    body = {"clips": list(range(38, 48))}
    eventually(lambda: tight.http.post("/v1/leases", json=body).status_code == 201)


def test_renewing_or_using_a_lease_keeps_it(serve):
    server = serve()
    renewed, used, _ = (server.lease([0], ttl_s=4, owner=o) for o in ("renewed", "used", "idle"))

    def the_youngest_has_expired():
        succeeded(server.http.put(f"/v1/leases/{renewed}"))
        server.sample([0], [0], lease=used)
        return "idle" not in owners(server)

    eventually(the_youngest_has_expired)
    assert owners(server) == {"renewed", "used"}


def test_options_in_the_query_are_refused_and_not_lost(serve):
    server = serve()
    refused(server.http.post("/v1/leases?ttl_s=1", json={"clips": [0]}), 400, "bad_request")
    assert owners(server) == set()


def test_routes_with_no_options_refuse_any(serve):
    server = serve()
    lease = server.lease([0])
    refused(server.http.put(f"/v1/leases/{lease}", json={"ttl_s": 600}), 400, "bad_request")
    refused(server.http.post("/v1/trim?keep_bytes=1"), 400, "bad_request")
    succeeded(server.http.put(f"/v1/leases/{lease}", json={}))
