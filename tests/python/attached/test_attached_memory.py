"""One copy for every process, on each device, and getting it back."""

import os
from pathlib import Path

import pytest

import motiondeck
from support.attached import PIN_AND_READ_ALL
from support.process import CPU, Backend, eventually, run
from support.settings import MIB
from support.standin import seeing


def test_promise_6_eight_processes_take_the_memory_of_one(place, share, client, large):
    server = share(large, place.backend)
    clients = [client(place.backend) for _ in range(8)]
    pids = [server.process.pid, *(each.pid for each in clients)]
    clients[0].run(PIN_AND_READ_ALL)
    of_one = place.taken(*pids)
    assert of_one >= sum(clip["bytes"] for clip in server.clips()) > 5 * MIB
    for each in clients[1:]:
        each.start(PIN_AND_READ_ALL)
    for each in clients[1:]:
        each.finish()
    assert place.taken(*pids) <= 1.1 * of_one
    assert len(server.stats()["holders"]) == 8
    assert server.cache()["misses"] == len(large.names)


def test_promise_1_a_trim_takes_memory_from_an_idle_client_and_leaves_its_pin(
    place, share, attach, large, check
):
    server, deck = share(large, place.backend), attach()
    kept = deck.pin([0])
    with deck.pin() as pin:
        check(pin, large, range(24))
    assert place.taken(server.process.pid) > 5 * MIB
    server.trim()
    eventually(lambda: server.cache()["allocated_bytes"] <= 2 * MIB)
    assert place.taken(server.process.pid) <= server.cache()["allocated_bytes"]
    check(kept, large, [0])
    kept.release()
    deck.trim()
    assert deck.stats()["caches"][0]["allocated_bytes"] == place.taken(server.process.pid) == 0
    check(deck.pin(), large, range(24))


def test_promise_2_a_suspended_client_blocks_no_one_and_its_slabs_stay_charged(
    place, share, attach, client, large, check
):
    server, deck, idler = share(large, place.backend, "6MiB"), attach(), client(place.backend)
    idler.run(PIN_AND_READ_ALL + "pin.release()")
    idler.suspend()
    deck.trim()
    still_mapped = 6 * MIB if place.gpu else 0
    assert server.cache()["allocated_bytes"] == still_mapped
    assert place.taken(server.process.pid, idler.pid) == still_mapped

    # The slabs that it has yet to give back take a new pin, and outlast its late answer.
    pin = deck.pin()
    idler.resume()
    idler.run(PIN_AND_READ_ALL + "pin.release()")
    check(pin, large, range(24))
    assert place.taken(server.process.pid, idler.pid) <= 6 * MIB

    pin.release()
    idler.suspend()
    deck.trim()
    idler.kill()
    eventually(lambda: server.cache()["allocated_bytes"] == place.taken(server.process.pid) == 0)


def test_a_slab_takes_host_memory_only_where_it_is_written(share, demo):
    server = share(demo, budget="1GiB")
    server.lease([0])
    assert server.cache()["allocated_bytes"] == 32 * MIB
    files = Path(f"/proc/{server.process.pid}/fd").iterdir()
    (file,) = (file for file in files if "memfd:motiondeck" in os.path.realpath(file))
    assert 0 < file.stat().st_blocks * 512 <= 2 * MIB


def test_a_clients_mapping_is_read_only(share, attach, demo):
    share(demo)
    attach().pin()
    maps = Path("/proc/self/maps").read_text().splitlines()
    assert {line.split()[1] for line in maps if "memfd:motiondeck" in line} == {"r--s"}


def test_promise_6_connections_leave_nothing_behind(place, share, socket, demo):
    server = share(demo, place.backend)

    def resources():
        folders = [f"/proc/{pid}/fd" for pid in (server.process.pid, "self")]
        tasks = Path(f"/proc/{server.process.pid}/task").glob("*/comm")
        return [len(os.listdir(folder)) for folder in folders], len(list(tasks))

    def visit():
        with motiondeck.connect(socket) as deck:
            deck.pin()
            deck.trim()

    visit()
    files, threads = resources()
    for _ in range(20):
        visit()
    eventually(lambda: resources()[1] <= threads and all(map(int.__le__, resources()[0], files)))


def test_each_device_has_its_own_cache_found_by_uuid(
    new_gpu, standin, share, attach, client, demo, check
):
    first, second, unserved = new_gpu(), new_gpu(), new_gpu()
    # The server's cuda:0 is `second`.
    server = share(demo, Backend("cuda:0,cuda:1,cpu", seeing(standin, second, first).env), "4MiB")

    def held():
        return {cache["device"]: cache["held_clips"] for cache in server.stats()["caches"]}

    pins = [attach(device=first.name).pin([0]), attach(device="cpu").pin([0, 1, 2])]
    assert held() == {"cuda:0": 0, "cuda:1": 1, "cpu": 3}
    assert (first.slab_bytes(), second.slab_bytes()) == (2 * MIB, 0)
    assert {cache["budget_bytes"] for cache in server.stats()["caches"]} == {4 * MIB}
    for pin in pins:
        check(pin, demo, [0])

    assert attach().device == second.name
    rank = client(Backend("auto", seeing(standin, unserved, first).env))
    assert rank.run("pin = deck.pin([4, 5]); answer = deck.device") == "cuda:1"
    assert held() == {"cuda:0": 0, "cuda:1": 3, "cpu": 3}

    with pytest.raises(motiondeck.Error, match=f"no cache on .*{unserved.uuid}.*{first.uuid}"):
        attach(device=unserved.name)
    for pin in pins:
        pin.release()
    rank.run("pin.release()")
    server.trim()
    eventually(lambda: not any(cache["allocated_bytes"] for cache in server.stats()["caches"]))


def test_a_device_that_the_server_lacks_is_refused(gpu, standin, share, attach, demo):
    with share(demo, CPU), pytest.raises(motiondeck.Error, match="only on the CPU"):
        attach(device=gpu.name)
    share(demo, seeing(standin, gpu))
    with pytest.raises(motiondeck.Error, match="no cache on the CPU"):
        attach(device="cpu")


@pytest.mark.parametrize("devices", ["cpu,cpu", "auto,cpu", "cpu,gpu"])
def test_a_bad_list_of_devices_is_refused(devices):
    done = run("serve", "--port", 0, "--device", devices)
    assert (done.returncode, "--device" in done.stderr) == (2, True)


@pytest.mark.parametrize("end", ["server", "client"])
def test_a_driver_that_cannot_export_gives_a_private_cache_and_a_warning(
    end, gpu, standin, share, attach, demo, check
):
    backend = seeing(standin, gpu)
    if end == "server":
        backend = backend.with_env(MOTIONDECK_STANDIN_FAIL="cuMemExportToShareableHandle:1:801")
    else:
        gpu.set_features(exports=False)
    server = share(demo, backend)
    assert ("private copy" in server.stderr) == (end == "server")
    with pytest.warns(UserWarning, match="private copy.*export"):
        deck = attach()
    pin = deck.pin()
    check(pin, demo, range(12))
    (cache,) = deck.stats()["caches"]
    assert (cache["held_clips"], cache["budget_bytes"]) == (12, 16 * MIB)
    assert server.cache()["allocated_bytes"] == 0


def test_a_budget_for_an_attached_deck_is_not_ignored_in_silence(share, attach, demo):
    share(demo)
    with pytest.warns(UserWarning, match="--budget"):
        attach(budget="1MiB")
