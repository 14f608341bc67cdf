"""`motiondeck plan`, against what its own settings then take."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
import yaml

from motiondeck.compat.asap import MotionLibRobot
from support import datasets, phc
from support.datasets import DEMO_ROBOT, ODD_ROBOT
from support.process import PATIENCE_S, run
from support.settings import BINARY, MIB
from support.standin import seeing

WITHIN = 0.05


def cuts(folder, count):
    """The arguments for so many parts of one clip, of 10 to 200 seconds each."""
    datasets.generated(folder / "it's here", [6001])
    seconds = np.random.default_rng(0).integers(10, 200, count).tolist()
    motions = [
        {"file": "it's here/clip0000.csv", "name": str(name), "end_s": end}
        for name, end in enumerate(seconds)
    ]
    manifest = folder / 'a "list" of $cuts.yaml'
    manifest.write_text(yaml.safe_dump({"version": 1, "motions": motions}))
    orders = ["--source-quat", "xyzw", "--source-joint-order", "mjcf"]
    return [manifest, "--robot", DEMO_ROBOT, "--fps", 30, *orders, "--store", folder / "store"]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """About 140 MiB in the joints layout."""
    return cuts(tmp_path_factory.mktemp("large"), 600)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """About 70 MiB in the bodies layout."""
    return cuts(tmp_path_factory.mktemp("small"), 12)


def plan(*arguments, code=0, env=None):
    done = run("plan", *arguments, "--json", env=env)
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


def setup_of(report, use, layout):
    (setup,) = [it for it in report["setups"] if (it["use"], it["layout"]) == (use, layout)]
    return setup


def pasted(lines, gpu=None):
    """Runs printed Python in this process, whose stand-in GPUs have other numbers."""
    names = {}
    exec(lines.replace("cuda:0", gpu.name) if gpu else lines, names)
    return names


def assert_near(what, planned, measured):
    print(f"{what}: planned {planned / MIB:.2f} MiB, measured {measured / MIB:.2f} MiB")
    assert planned == pytest.approx(measured, rel=WITHIN)


def test_everything_pinned_on_the_cpu_takes_what_was_planned(large, python):
    setup = plan(*large, "--gpu", 0)["setups"][0]
    assert (setup["use"], setup["layout"]) == ("pin", "joints")
    script = """
    import re, sys
    import motiondeck

    def status(name):
        return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

    opening, pinning = sys.argv[1].rsplit("\\n", 1)
    exec(opening)
    before = status("VmRSS")
    exec(pinning)
    print(status("VmHWM") - before)
    """
    measured = int(python(script, setup["python"], env={"MOTIONDECK_THREADS": "2"}))
    assert_near("cache on the CPU", setup["peak_bytes"], measured)
    assert_near("all host memory", setup["host_bytes"], measured)


@pytest.mark.parametrize("layout", ["compact", "bodies"])
def test_a_layout_that_was_never_imported_takes_what_was_planned(small, gpu, layout):
    setup = setup_of(plan(*small, "--gpu", "1GiB", "--reserve", "512MiB"), "pin", layout)
    with pasted(setup["python"], gpu)["deck"] as deck, deck.pin():
        assert_near(f"{layout} pinned", setup["peak_bytes"], gpu.counts().peak_device_bytes)


@pytest.mark.parametrize("room", [64, 26])
def test_a_sampler_over_more_than_fits_takes_what_was_planned(large, gpu, room):
    arguments = [*large, "--gpu", "1GiB", "--reserve", f"{1024 - room}MiB", "--envs", 64]
    report = plan(*arguments)
    assert setup_of(report, "pin", "joints")["budget_bytes"] is None
    setup = setup_of(report, "sampler", "joints")
    assert setup["python"] in run("plan", *arguments).stdout
    assert setup["fits_any_draws"] == (room == 64)

    gpu.set_memory(room * MIB)
    names, held = pasted(setup["python"], gpu), []
    with names["deck"] as deck:
        for _ in range(20):
            names["sampler"].reset()
            holders = deck.stats()["holders"]
            held += [max(it["bytes"] for it in holders if "look-ahead" not in it["owner"])]
        assert names["sampler"].stats()["deferred"] == 0
        if setup["fits_any_draws"]:
            names["sampler"].reset(clips=np.argsort(deck.durations)[-64:])
    assert_near("sampler", setup["peak_bytes"], gpu.counts().peak_device_bytes)
    assert_near("its working set", setup["held_bytes"], np.mean(held))


def test_the_printed_server_feeds_two_gpus(small, standin, new_gpu, python, tmp_path):
    gpus, env = [new_gpu(), new_gpu()], {"TMPDIR": str(tmp_path)}
    setup = plan(*small, "--layout", "bodies", "--gpu", "1GiB", "--gpus", 2, env=env)["setups"][0]
    env = seeing(standin, *gpus).env | {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"}
    command = f"exec {setup['command']} --port 0"
    with subprocess.Popen(command, shell=True, env=env, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline().startswith(b"listening on")
            for rank, gpu in enumerate(gpus):
                assert gpu.slab_bytes() == 0
                python(setup["attach"], env=env | {"LOCAL_RANK": str(rank)})
                assert_near(f"served on GPU {rank}", setup["peak_bytes"], gpu.slab_bytes())
        finally:
            server.terminate()
            server.wait(PATIENCE_S)


@pytest.mark.parametrize("layout", ["compact", "bodies"])
def test_a_drop_in_class_fits_its_budget_with_extended_bodies_too(tmp_path, layout):
    lengths = {f"clip{clip}": 500 + 100 * clip for clip in range(12)}
    file = datasets.write_phc(tmp_path / "clips.pkl", phc.random_motions(lengths))
    setup = setup_of(plan(file, "--robot", DEMO_ROBOT, "--gpu", "1GiB"), "phc", layout)
    keywords = pasted(f"keywords = dict({setup['python']})")["keywords"]
    for extended in [(), phc.EXTENDED]:
        config = phc.asap_config(file, extended=extended)
        library = MotionLibRobot(config, num_envs=4096, device="cpu", **keywords)
        library.load_motions()
        if not extended:
            (cache,) = library._deck.stats()["caches"]
            assert_near("drop-in", setup["held_bytes"], cache["held_bytes"])


def test_each_change_that_is_advised_makes_it_fit(large):
    machine = {"--gpu": "1GiB", "--reserve": "1014MiB", "--envs": "256"}

    def arguments(**changes):
        return [*large, *(word for pair in (machine | changes).items() for word in pair)]

    done = run("plan", *arguments())
    assert done.returncode == 1 and "Nothing fits" in done.stdout
    advised = dict(re.findall(r"(--\w+) (\w+) fits", done.stdout))
    assert set(advised) == {"--envs", "--reserve"}
    for flag, value in advised.items():
        assert plan(*arguments(**{flag: value}))["advice"] == []
        more = re.sub(r"\d+", lambda number: str(int(number[0]) + 1), value)
        assert plan(*arguments(**{flag: more}), code=1)["advice"]


def test_a_change_of_layout_is_pointed_out(small):
    said = run("plan", *small, "--layout", "bodies", "--gpu", "16MiB", "--envs", 64).stdout
    assert "in the joints layout.\nThe bodies layout does not fit" in said


def test_a_sampler_is_planned_for_one_skeleton_of_several(tmp_path):
    datasets.generated(tmp_path / "a", [20], ODD_ROBOT)
    datasets.generated(tmp_path / "b", [300, 400])
    robots = ["--robot", ODD_ROBOT, "--robot", DEMO_ROBOT]
    report = plan(tmp_path, *robots, "--fps", 30, "--envs", 16, "--gpu", 0)
    with pytest.warns(UserWarning, match="assumed"):
        names = pasted(setup_of(report, "sampler", "joints")["python"])
    with names["deck"]:
        assert set(names["sampler"].reset()[0]) == {1, 2}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--gpu", "24"], "give it a unit"),
        (["--gpu", "24GiB", "--reserve", "20"], "give it a unit"),
        (["--gpu", "big"], "give a size"),
        (["--envs", "0"], "--envs"),
        (["--gpus", "0"], "--gpus"),
    ],
)
def test_bad_sizes_are_refused(arguments, said):
    done = run("plan", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr
