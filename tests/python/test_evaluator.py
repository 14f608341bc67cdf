"""The evaluator's episodes, arrays, memory and errors, on clips whose errors are planted."""

import pickle
import re
import struct

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from websockets.sync.client import connect

import motiondeck
from motiondeck import QueryError, ReleasedError
from support import ramps, scores
from support.settings import real_data

DT = 1 / ramps.FPS
# Steps 0 to 10, 0 to 20, and 0 to 5.
DURATIONS = [1, 2, 0.5]
OWN = {"anchor": "torso", "subsets": {"end_effectors": ["left_foot", "right_hand"]}}


class Simulator:
    """A robot that is where the reference is, but for what a test adds."""

    def __init__(self, deck, put):
        self.deck = deck
        self.put = put
        self.pin = deck.pin()

    def state(self, clips, step, shift=0.0):
        """`shift` is metres along x, by row."""
        state = self.pin.sample(np.array(clips), step * DT, fields=["body_pos", "body_rot"])
        state["body_pos"][..., 0] += np.reshape(shift, (-1, 1))
        return state

    def record(self, evaluator, clips, step, shift=0.0, **arrays):
        arrays = self.state(clips, step, shift) | arrays
        arrays = {name: self.put(values) for name, values in arrays.items()}
        evaluator.record(self.pin, np.array(clips), step * DT, **arrays)

    def play(self, evaluator, clips, steps, shift=0.0):
        for step in steps:
            self.record(evaluator, clips, step, shift)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return ramps.write(tmp_path_factory.mktemp("ramps") / "clips", DURATIONS)


@pytest.fixture(params=["cpu", "cuda"])
def sim(request, folder):
    gpu = request.getfixturevalue("gpu") if request.param == "cuda" else None
    with ramps.open_deck(folder, gpu.name if gpu else "cpu", budget="8MiB") as deck:
        yield Simulator(deck, gpu.array if gpu else np.asarray)


def assert_columns(table, **columns):
    for name, values in columns.items():
        np.testing.assert_allclose(table[name], values, atol=2e-3, err_msg=name)


def test_the_table_has_every_clip_and_the_summary_only_those_recorded(sim):
    evaluator = sim.deck.evaluator("phc", DT)
    sim.play(evaluator, [1, 0], range(25), [0.1, 0.6])
    table = evaluator.table()
    assert table["name"].tolist() == sim.deck.names and set(table["protocol"]) == {"phc"}
    assert_columns(table, clip=[0, 1, 2], dt=DT, episodes=[1, 1, 0], steps=[10, 20, 0])
    assert_columns(table, success=[0, 1, np.nan], first_failure=[2, np.nan, np.nan])
    assert_columns(table, mpjpe_g=[600, 100, np.nan], progress=[1 / 11, 1, np.nan])
    summary = evaluator.summary()["phc"]
    assert (summary["clips"], summary["success_rate"], summary["dt"]) == (2, 0.5, DT)
    assert summary["all"]["mpjpe_g"] == pytest.approx((10 * 600 + 20 * 100) / 30, abs=2e-3)
    assert summary["successes"]["mpjpe_g"] == pytest.approx(100, abs=2e-3)


@pytest.mark.parametrize("how", ["in several rows", "one after another"])
def test_a_repeated_clip_weighs_as_one(sim, how):
    evaluator = sim.deck.evaluator("phc", DT)
    if how == "in several rows":
        sim.play(evaluator, [0, 1, 0, 0], range(21), [0.1, 0.2, 0.1, 0.7])
    else:
        sim.play(evaluator, [0, 1], range(21), [0.1, 0.2])
        sim.play(evaluator, [0], range(11), 0.7)
        sim.play(evaluator, [0], range(11), 0.1)
    table = evaluator.table()
    assert_columns(table, episodes=[3, 1, 0], success=[2 / 3, 1, np.nan])
    assert_columns(table, mpjpe_g=[300, 200, np.nan], vel_dist=[0, 0, np.nan])
    summary = evaluator.summary()["phc"]
    assert (summary["episodes"], summary["success_rate"]) == (4, pytest.approx(5 / 6))
    assert summary["all"]["mpjpe_g"] == pytest.approx((10 * 300 + 20 * 200) / 30, abs=2e-3)
    assert summary["successes"]["mpjpe_g"] == pytest.approx(200, abs=2e-3)


def test_an_episode_that_stops_early_is_no_success(sim):
    evaluator = sim.deck.evaluator("phc", DT)
    for step in range(21):
        sim.record(evaluator, [0, 1, 1, 2], step, active=step <= np.array([9, 18, -1, 3]))
    assert_columns(evaluator.table(), success=[1, 0, 0], unfinished=[0, 1, 1], steps=[9, 18, 3])
    summary = evaluator.summary()["phc"]
    assert (summary["unfinished"], summary["episodes"]) == (2, 3)


def test_a_failure_at_the_last_step_counts(sim):
    evaluator = sim.deck.evaluator("phc", DT)
    sim.play(evaluator, [0], range(10))
    assert evaluator.summary()["phc"]["success_rate"] == 1
    sim.record(evaluator, [0], 10, 0.6)
    summary = evaluator.summary()["phc"]
    assert summary["success_rate"] == 0 and np.isnan(summary["successes"]["mpjpe_g"])


def test_a_repeated_step_counts_once(sim):
    evaluator = sim.deck.evaluator("holomotion", DT)
    for step in [0, 1, 2, 2, 3, 4, 5, 5]:
        sim.record(evaluator, [2], step, 0.001 * step**2)
    row = {name: values[2] for name, values in evaluator.table().items()}
    assert_columns(row, steps=6, vel_dist=np.mean([1, 3, 5, 7, 9]), accel_dist=2, episodes=1)


def test_a_clock_that_drifts_keeps_its_steps(sim):
    evaluator = sim.deck.evaluator("phc", DT * 1.04)
    sim.play(evaluator, [1], range(21))
    assert_columns(evaluator.table(), success=[np.nan, 1, np.nan], steps=[0, 19, 0])


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e20])
@pytest.mark.parametrize("array", ["body_pos", "body_rot", "dof_vel", "root_ang_vel"])
def test_an_explosion_is_a_counted_failure_and_stays_out_of_the_means(sim, array, value):
    evaluator = sim.deck.evaluator(scores.PROTOCOLS, DT, **OWN)
    for step in range(11):
        state = sim.state([0, 2], step, 0.01)
        state["dof_vel"] = np.zeros((2, len(sim.deck.dof_names)), np.float32)
        state["root_ang_vel"] = np.zeros((2, 3), np.float32)
        if step in (4, 5):
            state[array][0].flat[-1] = value
        sim.record(evaluator, [0, 2], step, **state)
    for protocol, summary in evaluator.summary().items():
        assert (summary["exploded"], summary["success_rate"]) == (1, 0.5)
        assert (
            max(summary["all"].values()) < 10.01 and np.isfinite([*summary["all"].values()]).all()
        )
        assert_columns(evaluator.table(protocol), first_failure=[4, np.nan, np.nan])
    assert_columns(evaluator.table("phc"), exploded=[1, 0, 0], steps=[8, 0, 5])


def test_a_metric_without_its_inputs_is_left_out(sim):
    evaluator = sim.deck.evaluator(["holomotion", "phc"], DT)
    for step in range(11):
        body_pos = sim.put(sim.state([0], step)["body_pos"])
        evaluator.record(sim.pin, [ramps.name(0)], step * DT, body_pos, active=[True])
    positions = {"mpjpe_g", "mpjpe_pa", "vel_dist", "accel_dist"}
    of_root = {"root_vel_error", "root_height_error", "max_body_pos_err"}
    assert set(evaluator.summary()["holomotion"]["all"]) == positions | of_root
    table = evaluator.table()
    assert table["protocol"].tolist() == ["holomotion"] * 3 + ["phc"] * 3
    assert "root_quat_error" not in table
    assert np.isnan(table["mpjpe_l"]).tolist() == [True] * 3 + [False, True, True]


def test_strided_float64_arrays_and_origins_give_the_same_scores(sim):
    plain, strided = (sim.deck.evaluator(scores.PROTOCOLS, DT, **OWN) for _ in range(2))
    random = np.random.default_rng(0)
    origins = random.uniform(-4, 4, (3, 2)).T
    bodies = len(sim.deck.body_names)
    for step in range(11):
        state = sim.state([0, 1], step)
        whole = np.zeros((2, bodies, 13))
        whole[..., :3] = state["body_pos"] + random.normal(0, 0.02, (2, bodies, 3))
        whole[..., 3:7] = state["body_rot"] + random.normal(0, 0.02, (2, bodies, 4))
        dofs = random.normal(size=(len(sim.deck.dof_names), 2, 2)).T
        arrays = {"body_pos": whole[..., :3], "body_rot": whole[..., 3:7], "dof_pos": dofs[0]}
        arrays |= {"dof_vel": dofs[1, :, ::-1], "root_ang_vel": dofs[0, :, :3]}
        sim.record(
            plain, [0, 1], step, **{key: np.float32(it.copy()) for key, it in arrays.items()}
        )
        whole[..., :3] += origins[:, None]
        sim.record(strided, [0, 1], step, origins=origins, **arrays)
    for protocol, summary in plain.summary().items():
        assert min(summary["all"].values()) > 1e-3
        scores.assert_near(strided.summary()[protocol]["all"], summary["all"])


@pytest.mark.parametrize("bodies", [1, 2, 3, 4, 37])
@pytest.mark.parametrize("robot", ["turned", "half a turn", "mirrored", "random", "a point"])
def test_the_best_fit_is_that_of_an_svd(sim, robot, bodies):
    names = [sim.deck.body_names[at] for at in np.linspace(0, 36, bodies).astype(int)]
    evaluator = sim.deck.evaluator("holomotion", DT, names)
    random = np.random.default_rng(bodies)
    reference = sim.pin.sample(0, 0.0, bodies=names)["body_pos"]
    noise = random.normal(0, 0.02, reference.shape)
    moved = {
        "turned": 1.3 * Rotation.random(random_state=1).apply(reference) + noise + 2,
        "half a turn": reference * [-1, -1, 1],
        "mirrored": reference * [1, -1, 1] + noise,
        "random": 20 * noise,
        "a point": np.ones_like(reference),
    }[robot].astype(np.float32)
    evaluator.record(sim.pin, [0], 0, sim.put(moved[None]))
    expected = 1000 * scores.fitted_distance(moved, reference)
    assert evaluator.table()["mpjpe_pa"][0] == pytest.approx(expected, abs=2e-3)


@pytest.mark.filterwarnings("ignore::motiondeck.SourceWarning")
def test_the_defaults_for_smpl():
    robot = real_data("robots/smpl/smpl_humanoid.xml")
    with motiondeck.open(real_data("phc_smpl_pkl"), robot=robot, device="cpu") as deck:
        evaluator = deck.evaluator(scores.PROTOCOLS, 1 / 30)
        pin = deck.pin([0])
        for step in range(4):
            state = pin.sample([0], step / 30, fields=["body_pos", "body_rot"])
            # No failure rule looks at the hands, and a wrist's height fails two protocols.
            state["body_pos"][0, deck.body_names.index("L_Hand"), 2] += 24
            state["body_pos"][0, deck.body_names.index("R_Wrist"), 2] += 0.3 * (step == 3)
            evaluator.record(pin, [0], step / 30, **state)
        failures = evaluator.table()["first_failure"][:: len(deck)]
        np.testing.assert_array_equal(failures, [np.nan, 3, np.nan, 3])
        summary = evaluator.summary()
        assert summary["phc"]["all"]["mpjpe_g"] == pytest.approx(1000 + 100 / 24, abs=2e-3)
        assert summary["sonic"]["all"]["mpjpe_g_vr_3points"] == pytest.approx(100 / 3, abs=2e-3)


def test_subsets_take_the_place_of_the_defaults(sim):
    subsets = {"tracked": ["pelvis", "head"], "failure": "left_toe", "foot": ["head"]}
    subsets |= {"end_effectors": ["right_toe"]}
    evaluator = sim.deck.evaluator(["phc", "sonic"], DT, subsets=subsets)
    for step in range(11):
        state = sim.state([0], step)
        state["body_pos"][0, sim.deck.body_names.index("head"), 0] += 0.2
        state["body_pos"][0, sim.deck.body_names.index("left_toe"), 2] += 0.1 * step - 0.05
        sim.record(evaluator, [0], step, **state)
    assert_columns(evaluator.table("phc"), first_failure=[6, np.nan, np.nan])
    summary = evaluator.summary()["sonic"]
    assert summary["success_rate"] == 1 and "mpjpe_g_legs" not in summary["all"]
    assert_columns(summary["all"], mpjpe_g=100, mpjpe_g_foot=200)


def test_failures_reach_the_viewer_once_and_no_sampler(sim):
    sampler = sim.deck.sampler(2, "adaptive")
    before = sampler.state_dict()
    evaluator = sim.deck.evaluator("phc", DT)
    for step in range(21):
        sim.record(evaluator, [1, 1, 0], step, [0.6 * (step >= 15), 0, 0])
    evaluator.summary()
    evaluator.table()
    with connect(sim.deck.serve(0).url.replace("http", "ws") + "/ui/socket", proxy=None) as viewer:
        while ramps.name(1).encode() not in (message := viewer.recv(timeout=30)):
            pass
    # The one failing clip's `Tally`: its episodes, its failures in 32 parts, and their time.
    heat = bytes(part == 24 for part in range(32))
    assert b"\x01\x09" + ramps.name(1).encode() + b"\x02" + heat + struct.pack("<f", 1.5) in message
    assert sampler.state_dict() == before


def test_torch_tensors_on_the_host(folder):
    with ramps.open_deck(folder) as deck, deck.pin() as pin:
        evaluator = deck.evaluator("phc", DT)
        clips = torch.tensor([0, 1])
        for step in range(11):
            times = torch.full([2], step * DT)
            body_pos = pin.sample(clips, times)["body_pos"].requires_grad_() + 0.1
            evaluator.record(pin, clips, times, body_pos, active=clips == 0)
        assert_columns(evaluator.table(), mpjpe_g=[100 * 3**0.5, np.nan, np.nan])


def test_steps_on_a_gpu_never_wait_and_take_no_more_memory(gpu, tmp_path):
    with ramps.open_deck(ramps.write(tmp_path / "clips", [3] * 48), gpu.name) as deck:
        evaluator = deck.evaluator(scores.PROTOCOLS, DT, **OWN)
        streams = [gpu.stream(), gpu.stream()]
        taken = []
        for clips, pin in deck.batches(max_clips=8):
            state = pin.sample(clips, 0.0, fields=["body_pos", "body_rot"])
            arrays = [gpu.array(it) for it in (clips, state["body_pos"], state["body_rot"])]
            with gpu.counting() as first:
                evaluator.record(pin, arrays[0], 0.0, *arrays[1:], stream=streams[0])
            with gpu.counting() as work:
                for step in range(1, 31):
                    stream = streams[step % 2]
                    evaluator.record(pin, arrays[0], step * DT, *arrays[1:], stream=stream)
                gpu.catch_up()
            assert first.syncs == 0
            assert (work.syncs, work.copies, work.allocations) == (0, 0, 0)
            assert work.launches + first.launches == 2 * 31
            # The test's own arrays are freed late.
            ours = (len(taken) + 1) * sum(it._size for it in arrays)
            taken.append((gpu.counts().device_bytes - ours, gpu.counts().pinned_bytes))
        assert len(set(taken)) == 1
        # The robots stand still while their references walk off at 1 m/s.
        assert_columns(evaluator.table("phc"), mpjpe_g=1550, vel_dist=100, episodes=1)


def test_host_memory_is_flat(python, folder):
    grown = python(
        """
        import sys
        from pathlib import Path
        import numpy as np
        from support import ramps

        deck = ramps.open_deck(Path(sys.argv[1]))
        evaluator, pin, clips = deck.evaluator("phc", 0.1), deck.pin(), np.ones(64, int)
        body_pos = pin.sample(clips, 0.0)["body_pos"]

        def pages_after(episodes):
            for step in np.tile(np.arange(21), episodes):
                evaluator.record(pin, clips, 0.1 * step, body_pos)
            evaluator.summary()
            return int(Path("/proc/self/statm").read_text().split()[1])

        before = pages_after(2)
        print(4096 * (pages_after(40) - before))
        """,
        folder,
    )
    # Keeping the positions would take 24 MB, and one float for each metric and step 1 MB.
    assert int(grown) < 500_000


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"protocols": "asap"}, 'no protocol `asap`; give "phc" or "sonic"'),
        ({"protocols": []}, "there is no protocol"),
        ({"dt": 50}, "such as 0.02, and not its rate"),
        ({"dt": None}, "give the seconds between steps"),
        ({"bodies": ["pelvis", "tail"]}, "`tail` is not one of the skeleton's bodies"),
        ({"dofs": ["tail"]}, "`tail` is not one of the skeleton's dofs"),
        ({"bodies": ["head"]}, "phc: the anchor needs `pelvis`.* record that body too"),
        ({"protocols": "sonic"}, "sonic: the subset `end_effectors` has no bodies"),
        ({"protocols": "mjlab"}, "mjlab: .* default anchor"),
        ({"subsets": {"legs": ["head"]}}, "no subset `legs`; choose from failure, tracked"),
        ({"subsets": {"tracked": ["tail"]}}, "the subset `tracked` needs `tail`"),
        ({"subsets": ["head"]}, "give a dict of lists of names"),
    ],
)
def test_a_wrong_option_says_how_to_fix_it(folder, arguments, words):
    with pytest.raises(QueryError, match=words):
        ramps.open_deck(folder).evaluator(**{"protocols": "phc", "dt": DT} | arguments)


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("body_pos", np.zeros((2, 14, 3)), "give [2, 37, 3], with a row for each of `clips`, or"),
        ("body_pos", np.zeros((2, 37, 3), np.float16), "float16; give float32 or float64"),
        ("body_rot", None, "mjlab cannot tell a failure without the bodies' rotations"),
        ("dof_pos", np.zeros((2, 5)), "name the dofs that it has in the evaluator's `dofs`"),
        ("origins", np.zeros(3), "`origins` has the shape [3]; give [2, 3]"),
        ("active", np.array([0, 1]), "`active` is int64; give booleans"),
        ("times", np.zeros((2, 4)), "give [2], with a row for each of `clips`, or one number"),
        ("times", np.zeros(2, int), "`times` is int64; give float32 or float64 seconds, which are"),
        ("clips", np.zeros((2, 1), int), "give [B], one for each row"),
        ("clips", np.zeros(2), "`clips` is float64; give int32 or int64"),
    ],
)
def test_a_wrong_array_says_how_to_fix_it_and_changes_nothing(sim, name, values, words):
    evaluator = sim.deck.evaluator("mjlab", DT, **OWN)
    arrays = sim.state([0, 1], 0) | {"clips": np.arange(2), "times": np.zeros(2), name: values}
    with pytest.raises(QueryError, match=re.escape(words)):
        evaluator.record(sim.pin, **{k: sim.put(it) for k, it in arrays.items() if it is not None})
    with pytest.raises(QueryError, match="first call `record` at each step"):
        evaluator.summary()


@pytest.mark.parametrize(
    ("clips", "step", "words"),
    [
        ([0, 1], 3.6, "did not advance by one step of `dt`, which is 0.1 s"),
        # As when `dt` is the simulator's, and not the policy's.
        ([0, 1], 5, "did not advance by one step"),
        ([0, 1], -1, "did not advance by one step"),
        ([1, 0], 4, "record each clip from time 0 and keep it in one row"),
        ([0, 1, 2], 4, "record each clip from time 0 and keep it in one row"),
    ],
)
def test_steps_out_of_order_are_refused(sim, clips, step, words):
    evaluator = sim.deck.evaluator("phc", DT)
    sim.play(evaluator, [0, 1], range(4))
    with pytest.raises(QueryError, match=words):
        sim.record(evaluator, clips, step)
        evaluator.summary()
    if sim.deck.device == "cpu":
        sim.play(evaluator, [0, 1], range(4, 21))
        assert evaluator.summary()["phc"]["success_rate"] == 1
    else:
        with pytest.raises(QueryError, match="make a new evaluator"):
            sim.record(evaluator, [0, 1], 4)


@pytest.mark.parametrize("clip", [1, -1, 2**40])
def test_a_clip_that_is_not_pinned_is_refused(sim, clip):
    evaluator = sim.deck.evaluator("phc", DT)
    body_pos = sim.put(sim.state([0], 0)["body_pos"])
    with pytest.raises(QueryError, match=r"pin|no id|clip must be held"), sim.deck.pin([0]) as pin:
        evaluator.record(pin, [clip], 0, body_pos)
        evaluator.table()
    with pytest.raises(QueryError):
        evaluator.table()


def test_wrong_pins_and_a_closed_deck(sim):
    evaluator = sim.deck.evaluator("phc", DT)
    step = [0], 0, sim.put(sim.state([0], 0)["body_pos"])
    with pytest.raises(QueryError, match="needs clip ids"):
        evaluator.record(sim.deck.slots([0]), *step)
    with pytest.raises(QueryError, match="`pin` is a Sampler; give a pin"):
        evaluator.record(sim.deck.sampler(1), *step)
    for _, pin in sim.deck.batches():  # noqa: B007
        pass
    with pytest.raises(ReleasedError, match="pin the clips again"):
        evaluator.record(pin, *step)
    sim.deck.add("new", ramps.FPS, *ramps.poses(3, 1))
    with pytest.raises(QueryError, match="the deck's clips changed"):
        evaluator.record(sim.deck.pin(), *step)
    evaluator.record(sim.pin, *step)
    with pytest.raises(QueryError, match="no protocol 'sonic'; give 'phc'"):
        evaluator.table("sonic")
    with pytest.raises(TypeError, match="send its `table"):
        pickle.dumps(evaluator)
    sim.deck.close()
    with pytest.raises(ReleasedError, match="make a new evaluator"):
        evaluator.summary()


def test_wrong_devices_and_a_capture(gpu, folder):
    with ramps.open_deck(folder, gpu.name) as deck, ramps.open_deck(folder) as on_cpu:
        sim = Simulator(deck, gpu.array)
        state = sim.state([0], 0)
        step = gpu.array([0]), 0, gpu.array(state["body_pos"])
        with pytest.raises(QueryError, match=f"are on {gpu.name} and the deck is on the host"):
            on_cpu.evaluator("phc", DT).record(on_cpu.pin(), *step)
        evaluator = deck.evaluator("phc", DT)
        with pytest.raises(QueryError, match="the pin is of another deck"):
            evaluator.record(on_cpu.pin(), *step)
        with pytest.raises(QueryError, match=r"`body_rot` is on the host .* move it there"):
            evaluator.record(sim.pin, *step, state["body_rot"])
        stream = gpu.stream()
        with gpu.capture(stream), pytest.raises(QueryError, match="outside the capture"):
            evaluator.record(sim.pin, *step, stream=stream)
        evaluator.record(sim.pin, *step)
        with pytest.raises(QueryError, match=f"earlier ones were on {gpu.name}"):
            evaluator.record(sim.pin, [0], DT, state["body_pos"])
