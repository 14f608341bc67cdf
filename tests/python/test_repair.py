"""`repair` and `contacts`. Faults are planted in sound clips, which are then the right answers."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml

import motiondeck
from support import datasets, faults
from support.process import info, run
from support.settings import real_data

pytestmark = pytest.mark.filterwarnings("ignore::motiondeck.SourceWarning")

ALL = "ground,skating,spikes"
G1 = "g1_29dof/g1_29dof_rev_1_0.xml"
# Sound clips of each kind of skeleton and motion: the file, its robot and its frame rate.
REAL = {
    "G1 walk": ("dataset_g1_29dof_csv/arc_walk_left_loop_001__A037.csv", G1, 30),
    "G1 jog": ("g1_csv/jog_forward_loop_003__A022.csv", G1, 120),
    "G1 jumping jacks": ("g1_csv/kimodo_output_jumpjack.csv", G1, 30),
    "G1 with no robot": ("isaaclab_amp_npz/G1_walk.npz", None, None),
    "Go2 trot": ("mimickit_pkl/go2_trot.pkl", "mimickit/go2.xml", None),
    "SMPL hops": ("amass_npz/smplh_dmpl_sample.npz", "smpl/smpl_0_humanoid.xml", None),
    "SMPL leap": ("phc_smpl_pkl/cmu_mocap_05_06.pkl", "smpl/smpl_0_humanoid.xml", None),
    "backflip": ("poselib_npy/amp_humanoid_backflip.npy", "amp_humanoid/amp_humanoid.xml", None),
    "spin kick": ("mimickit_pkl/humanoid_spinkick.pkl", "mimickit/humanoid.xml", None),
    "getting up": ("mimickit_pkl/humanoid_getup_faceup.pkl", "mimickit/humanoid.xml", None),
    "BVH boxing and lying": ("bvh/Boxing_Toes.bvh", None, None),
    "BVH walk": ("bvh/mixamo_Walk-In-Circle.bvh", None, None),
}
# A file of bodies alone has no joints to plant a fault through.
JOINTED = [name for name in REAL if name != "G1 with no robot"]


def open_cpu(*sources, **options):
    return motiondeck.open(*sources, device="cpu", budget="64MiB", **options)


def open_real(name, **options):
    file, robot, fps = REAL[name]
    robot = robot and real_data(f"robots/{robot}")
    layout = "joints" if name in JOINTED else "bodies"
    return open_cpu(real_data(file), robot=robot, fps=fps, layout=layout, **options)


class Planter:
    """Changes one clip of a deck, and imports the result again."""

    def __init__(self, deck, clip, folder):
        self.deck = deck
        self.path = folder / "planted.deck"
        self.clean = deck.read(clip)
        self.fps = float(deck.fps[clip if isinstance(clip, int) else deck.ids(clip)[0]])
        self.times = np.arange(len(self.clean["root_pos"])) / self.fps

    def plant(self, root=0.0, dofs=0.0, channels=None):
        clean = self.clean
        poses = clean["root_pos"] + root, clean["root_rot"], clean["dof_pos"] + dofs
        self.deck.export(self.path, clips=[self.deck.add("planted", self.fps, *poses, channels)])

    def read(self, fields=None, **options):
        with open_cpu(self.path, **options) as deck:
            self.notes = [text for _, text in deck.notes]
            return deck.read(0, fields=fields)


@pytest.fixture
def planter(request, tmp_path):
    """For a real clip, or else for one of the demo's."""
    name = getattr(request, "param", "walk")
    with open_real(name) if name in REAL else open_cpu() as deck:
        yield Planter(deck, 0 if name in REAL else name, tmp_path)


def clips(*names):
    return pytest.mark.parametrize("planter", names, indirect=True)


def lift(times, height=0.15):
    """A constant offset and a slow drift, as root positions."""
    return np.outer(height + 0.06 * np.sin(times + 1), [0, 0, 1])


def drag(times, speed, start, end):
    return np.outer(speed * (times.clip(start, end) - start), [0.6, -0.8, 0])


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def faults_of(*arguments):
    """Each flagged clip's kinds of fault."""
    flagged = json.loads(run("check", *arguments, "--json").stdout)["flagged"]
    return {clip["name"]: {flag["fault"] for flag in clip["flags"]} for clip in flagged}


@clips("walk", "run", "jump", "squat", *JOINTED)
@pytest.mark.parametrize("height", [0.15, -0.15])
def test_ground_restores_a_planted_lift_and_drift(planter, height):
    planter.plant(lift(planter.times, height))
    mended = planter.read(repair="ground")
    error = mended["root_pos"] - planter.clean["root_pos"]
    assert rms(error[:, 2]) < 0.04
    assert np.abs(error[:, :2]).max() < 1e-3
    assert np.abs(mended["dof_pos"] - planter.clean["dof_pos"]).max() < 1e-3
    assert len(planter.notes) == 1


@clips("jump", "backflip", "spin kick", "SMPL leap")
def test_a_flight_keeps_its_height_and_its_arc(planter):
    planter.plant(lift(planter.times))
    error = (planter.read(repair="ground")["root_pos"] - planter.clean["root_pos"])[:, 2]
    lowest = planter.clean["body_pos"][..., 2].min(axis=1)
    aloft = lowest > 0.25
    assert aloft.sum() > 2
    assert np.abs(error[aloft]).max() < 0.04
    assert np.abs(np.diff(error, 2)[aloft[1:-1]]).max() * planter.fps**2 < 0.1 * 9.81


@clips("jump")
def test_a_clip_that_ends_in_flight_ends_in_the_air(planter, tmp_path):
    apex = planter.clean["root_pos"][:, 2].argmax()
    planter.clean = {field: values[: apex + 1] for field, values in planter.clean.items()}
    planter.plant([0, 0, 0.2])
    assert (
        np.abs(planter.read(repair="ground")["root_pos"] - planter.clean["root_pos"]).max() < 0.01
    )


def test_the_note_says_by_how_much(planter):
    planter.plant([0, 0, 0.2])
    planter.read(repair=ALL)
    assert planter.notes == ["the ground repair changed the root's height by -0.200 to -0.200 m"]


@clips("walk", "squat", "run", "G1 walk", "G1 jog", "SMPL hops", "BVH walk", "BVH boxing and lying")
@pytest.mark.parametrize("speed", [0.5, 1.0])
def test_skating_undoes_a_planted_drag(planter, speed):
    planted = drag(planter.times, speed, 0.3, 1.8)
    planter.plant(planted)
    error = planter.read(repair="skating")["root_pos"] - planter.clean["root_pos"]
    assert np.linalg.norm(error, axis=1).max() < 0.25 * np.linalg.norm(planted[-1])
    assert np.abs(error[:, 2]).max() < 1e-3
    assert "skating" not in faults_of(planter.path, "--repair", "skating").get("planted", ())


@clips("walk", "kick", "G1 walk", "G1 jog", "SMPL hops", "BVH walk")
def test_spikes_are_replaced_and_no_other_frame_is(planter):
    clean = planter.clean
    root = np.zeros_like(clean["root_pos"])
    dofs = np.zeros_like(clean["dof_pos"])
    root[10] = [0.3, 0, -0.2]
    dofs[25:27, 3] = 0.8
    dofs[-1, 1] = -1
    planter.plant(root, dofs)
    mended = planter.read(repair="spikes")
    assert "replaced 4 of" in planter.notes[0]
    assert f"(10, 25, 26, {len(root) - 1})" in planter.notes[0]
    is_planted = root.any(axis=1) | dofs.any(axis=1)
    for field, near in [("root_pos", 0.05), ("dof_pos", 0.15)]:
        error = np.abs(mended[field] - clean[field]).max(axis=1)
        assert error[is_planted].max() < near
        assert error[~is_planted].max() < 1e-3


def test_a_lasting_jump_is_no_spike_and_a_spike_is_no_floor(planter):
    root = np.zeros_like(planter.clean["root_pos"])
    root[60:, 0] = 0.5
    planter.plant(root)
    planter.read(repair="spikes")
    assert planter.notes == []

    planter.deck.remove("planted")
    planter.path.unlink()
    root[30, 2] = -0.6
    planter.plant(root)
    error = planter.read(repair="ground")["root_pos"] - planter.clean["root_pos"] - root
    assert np.abs(error).max() < 0.07


def test_a_bad_joint_in_the_first_frame_leaves_the_root_alone(planter):
    dofs = np.zeros_like(planter.clean["dof_pos"])
    dofs[0, 3] = 1
    planter.plant(dofs=dofs)
    mended = planter.read(repair="spikes")
    assert np.abs(mended["root_pos"] - planter.clean["root_pos"]).max() < 1e-3
    assert abs(mended["dof_pos"][0, 3] - planter.clean["dof_pos"][0, 3]) < 0.15


def test_a_swinging_foot_that_dips_below_the_standing_one_is_not_skating():
    source = real_data("protomotions/soma_output.motion")
    robot = real_data("robots/soma23/soma23_humanoid.xml")
    with (
        open_cpu(source, robot=robot) as plain,
        open_cpu(source, robot=robot, repair="skating") as it,
    ):
        assert it.hash == plain.hash


def test_a_crawl_is_on_its_knees():
    with open_cpu(real_data("bvh/lafan1_push1_subject2.bvh"), contacts=True) as deck:
        contacts = deck.read(0, fields="contacts")["contacts"]
        knees = contacts[:, [deck.body_names.index(it) for it in ("LeftLeg", "RightLeg")]]
    assert knees[62 * 30 : 80 * 30].any(axis=1).mean() > 0.9
    assert not knees[: 55 * 30].any()


def test_a_rest_pose_in_the_first_frame_is_a_spike():
    with open_cpu(real_data("bvh/cmu_example.bvh"), repair="spikes") as deck:
        bodies = deck.read(0)["body_pos"]
    assert np.abs(bodies[0] - bodies[1]).max() < 0.01


@pytest.mark.parametrize("layout", ["joints", "compact", "bodies"])
def test_the_demo_is_left_exactly_as_it_is(layout):
    with open_cpu(layout=layout) as plain, open_cpu(layout=layout, repair=ALL) as repaired:
        assert (repaired.hash, repaired.notes) == (plain.hash, [])


@pytest.mark.parametrize("name", REAL)
def test_a_real_clip_changes_only_with_a_note(name):
    with open_real(name) as plain, open_real(name, repair=ALL) as repaired:
        has_note = any(" repair " in text for _, text in repaired.notes)
        assert (repaired.hash != plain.hash) == has_note
        assert not has_note or "G1" not in name


def test_ground_puts_asap_on_the_floor():
    def off_the_floor(*options):
        flagged = faults_of(*datasets.g1_asap().arguments, *options)
        return [name for name, kinds in flagged.items() if kinds & {"floating", "penetration"}]

    assert len(off_the_floor()) > 20
    assert off_the_floor("--repair", "ground") == []


def test_a_cycle_stays_closed():
    robot = real_data("robots/mimickit/smpl.xml")
    source = real_data("mimickit_pkl/smpl_run.pkl")
    with open_cpu(source, robot=robot) as plain, open_cpu(source, robot=robot, repair=ALL) as deck:
        change = (deck.read(0)["root_pos"] - plain.read(0)["root_pos"])[:, 2]
        assert deck.loops[0]
    assert change[0] > 0.01
    assert change[-1] == pytest.approx(change[0], abs=1e-3)


@pytest.fixture
def scene(demo, tmp_path):
    """A BeyondMimic file of a walk that floats, skates and has a spike, and a box that it holds."""
    walk = demo.motions[demo.names.index("walk")]
    times = np.arange(walk.frames) / walk.fps
    dof_pos = walk.dof_pos.copy()
    dof_pos[100, 3] += 0.9
    faulty = replace(
        walk, root_pos=walk.root_pos + lift(times) + drag(times, 1, 1, 2), dof_pos=dof_pos
    )
    state = faulty.sample(frames=np.arange(walk.frames))
    box = state["root_pos"] + [0.3, 0, 0]
    np.savez(
        tmp_path / "scene.npz",
        fps=[walk.fps],
        joint_names=walk.robot.dof_names,
        body_names=walk.robot.body_names,
        joint_pos=state["dof_pos"],
        joint_vel=state["dof_vel"],
        body_pos_w=state["body_pos"],
        body_quat_w=np.roll(state["body_rot"], 1, axis=-1),
        body_lin_vel_w=np.gradient(state["body_pos"], times, axis=0),
        body_ang_vel_w=state["body_ang_vel"],
        object_pos_w=box,
        object_lin_vel_w=np.gradient(box, times, axis=0),
    )
    return tmp_path / "scene.npz"


def test_recorded_bodies_velocities_and_objects_follow(scene):
    fields = ["root_pos", "body_pos", "body_vel", "dof_pos", "dof_vel", "object_pos", "object_vel"]
    with open_cpu(scene, robot=datasets.DEMO_ROBOT, layout="bodies", repair=ALL) as deck:
        assert sum(" repair " in text for _, text in deck.notes) == 3
        mended = deck.read(0, fields=fields)
    with open_cpu(scene, robot=datasets.DEMO_ROBOT, repair=ALL) as deck:
        assert np.abs(mended["body_pos"] - deck.read(0)["body_pos"]).max() < 0.01
    assert np.abs(mended["object_pos"] - mended["root_pos"] - [0.3, 0, 0]).max() < 1e-3
    for kind in ["body", "dof", "object"]:
        differences = np.gradient(mended[f"{kind}_pos"], 1 / 30, axis=0)
        assert np.abs(mended[f"{kind}_vel"] - differences).max() < 0.05, kind


def test_a_trainers_profile_sees_the_repaired_clip(scene):
    with open_cpu(scene, robot=datasets.DEMO_ROBOT, repair=ALL) as deck:
        variant = deck.variant(layout="compact", profile=motiondeck.Profile("phc-robot"))
        assert np.abs(variant.read(0)["body_pos"] - deck.read(0)["body_pos"]).max() < 1e-3


def test_a_manifest_sets_repairs_by_entry_and_a_part_has_the_frames_of_the_whole(scene):
    entries = [
        {"file": scene.name, "name": "whole", "contacts": True},
        {"file": scene.name, "name": "part", "start_s": 1.5, "end_s": 3, "contacts": True},
        {"file": scene.name, "name": "raw", "repair": []},
        {"file": scene.name, "name": "grounded", "repair": ["ground"]},
    ]
    manifest = scene.with_name("list.yaml")
    manifest.write_text(yaml.safe_dump({"version": 1, "motions": entries}))
    with open_cpu(
        manifest, robot=datasets.DEMO_ROBOT, repair=("spikes", "skating", "ground")
    ) as deck:
        roots = {name: deck.read(name)["root_pos"] for name in deck.names}
        assert sum("skating repair" in text for _, text in deck.notes) == 1
        expected = deck.hash
    assert np.abs(roots["part"] - roots["whole"][45:91]).max() < 1e-3
    assert np.abs(roots["raw"] - np.load(scene)["body_pos_w"][:, 0]).max() < 1e-3
    assert np.abs(roots["grounded"][:, :2] - roots["raw"][:, :2]).max() < 1e-3
    assert np.abs(roots["grounded"][:, 2] - roots["whole"][:, 2]).max() < 0.01
    assert info(manifest, "--robot", datasets.DEMO_ROBOT, "--repair", ALL)[0]["hash"] == expected


def test_a_repair_that_a_manifest_overrides_gets_a_warning(scene):
    written = scene.with_name("all.yaml")
    run("select", scene, "--robot", datasets.DEMO_ROBOT, "--repair=ground", "--out", written)
    _, warnings = info(written, "--repair=ground,skating")
    assert warnings.count("overrides") == 1
    assert "all.yaml: entries do not get the `skating` repair" in warnings


def test_all_repairs_share_one_warning(scene):
    shutil.copy(scene, scene.with_name("again.npz"))
    report, warnings = info(scene.parent, "--robot", datasets.DEMO_ROBOT, "--repair", ALL)
    (line,) = [line for line in warnings.splitlines() if "repair" in line]
    assert "repaired clips: spikes in 2, ground in 2, skating in 2;" in line
    assert sum(" repair " in note["text"] for note in report["notes"]) == 6


def test_a_written_manifest_keeps_the_repairs(scene):
    arguments = [scene, "--robot", datasets.DEMO_ROBOT, "--repair", ALL, "--contacts"]
    written = scene.with_name("all.yaml")
    assert run("select", *arguments, "--out", written).returncode == 0
    assert info(written)[0]["hash"] == info(*arguments)[0]["hash"]
    assert info(written)[0]["hash"] != info(*arguments[:3])[0]["hash"]


@pytest.mark.parametrize("frames", [1, 2, 3, 6])
def test_the_shortest_clips_are_repaired(demo, tmp_path, frames):
    rows = faults.rows_of(demo, "walk")[:frames]
    file = datasets.write_csv(tmp_path / "short.csv", faults.moved(rows, slice(None), z=0.2))
    with open_cpu(file, robot=datasets.DEMO_ROBOT, fps=30, repair=ALL, contacts=True) as deck:
        mended = deck.read(0, fields=["root_pos", "contacts"])
    assert np.abs(mended["root_pos"] - rows[:, :3]).max() < 1e-3
    assert mended["contacts"].any(axis=1).all()


@pytest.mark.parametrize("given", ["floor", ["ground", "feet"], True, ""])
def test_an_unknown_repair_is_refused_with_the_choices(given):
    with pytest.raises(motiondeck.QueryError, match='"spikes" or "ground" or "skating"'):
        open_cpu(repair=given)


@clips("walk", "run", "jump", "G1 walk", "G1 jog", "BVH walk")
def test_a_foot_is_in_contact_when_it_is_low_and_still(planter):
    planter.plant()
    contacts = planter.read("contacts", contacts=True)["contacts"]
    names = [name.lower() for name in planter.deck.body_names]
    assert contacts.shape == (len(planter.times), len(names))
    assert set(np.unique(contacts)) == {0, 1}
    of_feet = np.array([any(it in name for it in ("foot", "ankle", "toe")) for name in names])
    assert not contacts[:, ~of_feet].any()
    for side in ["left", "right"]:
        foot = np.flatnonzero(of_feet & [side in name for name in names])
        touches = contacts[:, foot].any(axis=1)
        height = planter.clean["body_pos"][:, foot, 2].min(axis=1)
        height -= np.quantile(height, 0.1)
        steps = np.diff(planter.clean["body_pos"][:, foot], axis=0)
        speeds = np.linalg.norm(steps, axis=-1).min(axis=1) * planter.fps
        # Into each frame and out of it, since a foot that lands is fast on one side only.
        speeds = np.stack([np.pad(speeds, side, mode="edge") for side in [(1, 0), (0, 1)]])
        assert touches[(height < 0.02) & (speeds.max(axis=0) < 0.15)].mean() > 0.97
        # An ankle rises by the foot's length, and is fast, before the toe leaves the floor.
        speed = speeds.min(axis=0)
        assert touches[(height > 0.15) | (speed > np.quantile(speed, 0.9))].mean() < 0.03


def test_contacts_ignore_a_lift_and_a_drag(planter):
    with open_cpu(contacts=True) as deck:
        expected = deck.read("walk", fields="contacts")["contacts"]
    planter.plant(lift(planter.times) + drag(planter.times, 0.6, 0, 99))
    assert (planter.read("contacts", contacts=True)["contacts"] != expected).any(
        axis=1
    ).mean() < 0.1


def test_a_clip_keeps_its_own_contacts(planter):
    own = np.stack([planter.times < 1, planter.times > 2], axis=1)
    planter.plant(channels={"contacts": own})
    assert (planter.read("contacts", contacts=True)["contacts"] == own).all()


def test_a_marker_on_the_floor_is_not_a_foot():
    with open_cpu(real_data("bvh/bandai_dataset-1_walk_normal_002.bvh"), contacts=True) as deck:
        touches = deck.read(0, fields="contacts")["contacts"].any(axis=0)
        assert set(np.array(deck.body_names)[touches]) == {"Foot_L", "Foot_R", "Toes_L", "Toes_R"}
