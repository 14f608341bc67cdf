"""Every real clip as a bare CSV: wrong orders are fixed or refused, and no right one changes."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

import motiondeck
from support.exports import export
from support.process import info
from support.settings import real_data

G1 = "g1_29dof/g1_29dof_rev_1_0.xml"
# By robot: its files and folders. BVH files have no robot, and so no bare CSV.
SOURCES = {
    G1: "g1_csv dataset_g1_29dof_csv beyondmimic_npz isaaclab_amp_npz/G1_walk.npz "
    "isaaclab_amp_npz/G1_dance.npz gmr_pkl/0807_yanjie_walk_010.pkl "
    "gmr_pkl/accad_A3___Swing_t2.pkl",
    "g1_29dof_variants/g1_holo_compat.xml": "protomotions/g1_crouch_to_run.motion "
    "protomotions/kimodo_output_jumpjack.motion protomotions/v2_g1_walk.npy",
    "g1_23dof_asap/g1_29dof_anneal_23dof_fitmotionONLY.xml": "dataset_g1_23dof_asap",
    "g1_23dof_pbhc/g1_23dof_lock_wrist_fitmotionONLY.xml": "phc_robot_pkl/Horse-stance_punch.pkl "
    "phc_robot_pkl/Roundhouse_kick.pkl",
    "g1_23dof_gmt/g1.xml": "gmr_pkl/gmt_walk_stand.pkl",
    "h1/h1.xml": "phc_robot_pkl/h1_stable_punch.pkl",
    "pi_plus/pi_22dof_0826.xml": "gmr_pkl/pi_plus_fallAndGetUp2_subject2.pkl",
    "atom01/atom01.xml": "gmr_pkl/atom01_gmr_127_06.pkl gmr_pkl/atom01_lab_127_06.pkl",
    "mimickit/g1.xml": "mimickit_pkl/g1_walk.pkl",
    "mimickit/go2.xml": "mimickit_pkl/go2_trot.pkl",
    "mimickit/smpl.xml": "mimickit_pkl/smpl_run.pkl",
    "mimickit/humanoid.xml": "mimickit_pkl/humanoid_spinkick.pkl "
    "mimickit_pkl/humanoid_getup_faceup.pkl deepmimic_txt",
    "amp_humanoid/amp_humanoid.xml": "isaaclab_amp_npz/humanoid_run.npz "
    "isaaclab_amp_npz/humanoid_walk.npz poselib_npy/amp_humanoid_backflip.npy "
    "poselib_npy/amp_humanoid_run.npy",
    "amp_humanoid/amp_humanoid_sword_shield.xml": "poselib_npy/RL_Avatar_Atk_SlashLeft_Motion.npy",
    "smpl/smpl_humanoid.xml": "amass_npz phc_smpl_pkl poselib_npy/smpl_humanoid_walk.npy",
    "smpl/smplx_humanoid.xml": "protomotions/smplx_C3___Run_stageii.motion",
    "soma23/soma23_humanoid.xml": "protomotions/soma_output.motion",
}
# More frames add nothing but time, since only some are scored.
MOST_FRAMES = 600


@dataclass
class Clip:
    name: str
    robot: Path
    fps: float
    rows: np.ndarray
    isaac_rows: np.ndarray

    def part(self, frames):
        name = f"{self.name}[{frames.start}]"
        return Clip(name, self.robot, self.fps, self.rows[frames], self.isaac_rows[frames])


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Export, which is tested against each format's consumer, gives the rows in both orders."""
    found = []
    for robot, sources in SOURCES.items():
        robot, folder = real_data(f"robots/{robot}"), tmp_path_factory.mktemp("rows")
        arguments = [*map(real_data, sources.split()), "--robot", robot, "--fps", 30]
        arguments += ["--store", folder / "store"]
        for order in ("mjcf", "isaac"):
            export(arguments, "csv", f"{folder / order}/", "--joint-order", order)
        rates = sorted((clip["frames"], clip["fps"]) for clip in info(*arguments)[0]["clips"])
        tables = [
            (path.relative_to(folder / "mjcf"), np.loadtxt(path, delimiter=",", ndmin=2))
            for path in sorted((folder / "mjcf").rglob("*.csv"))
        ]
        tables.sort(key=lambda table: len(table[1]))
        for (path, rows), (_, fps) in zip(tables, rates, strict=True):
            isaac_rows = np.loadtxt(folder / "isaac" / path, delimiter=",", ndmin=2)
            found.append(Clip(f"{robot.stem}/{path}", robot, fps, rows, isaac_rows))
    return found


def short(clips):
    return [clip.part(slice(0, MOST_FRAMES)) for clip in clips]


def wxyz(rows):
    return np.hstack([rows[:, :3], np.roll(rows[:, 3:7], 1, axis=1), rows[:, 7:]])


def turned(rows, turn):
    root_rot = (turn * Rotation.from_quat(rows[:, 3:7])).as_quat()
    return np.hstack([turn.apply(rows[:, :3]), root_rot, rows[:, 7:]])


def facing(rows, heading):
    x, y, _ = Rotation.from_quat(rows[0, 3:7]).apply([1, 0, 0])
    return turned(rows, Rotation.from_rotvec([0, 0, heading - np.arctan2(y, x)]))


def outcomes(folder, cases, **options):
    """Opens `(clip, written rows, right rows)`. Gives the names by outcome, and the notes."""
    entries = []
    for number, (clip, written, _) in enumerate(cases):
        np.savetxt(folder / f"{number}.csv", written, fmt="%.6f", delimiter=",")
        entries.append({"file": f"{number}.csv", "robot": str(clip.robot), "fps": clip.fps})
    (folder / "all.yaml").write_text(yaml.safe_dump({"version": 1, "motions": entries}))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", motiondeck.SourceWarning)
        deck = motiondeck.open(
            folder / "all.yaml", device="cpu", store=folder / ".store", **options
        )
    with deck:
        reasons = {Path(path).stem: reason for path, reason in deck.skipped}
        found = {"right": [], "refused": [], "wrong": []}
        for number, (clip, _, rows) in enumerate(cases):
            if str(number) in reasons:
                assert re.search(r"\b(source_quat|source_joint_order|up)=", reasons[str(number)])
                found["refused"].append(clip.name)
                continue
            got = deck.read(str(number), fields=["root_pos", "root_rot", "dof_pos"])
            is_right = (
                np.abs(got["root_pos"] - rows[:, :3]).max() < 1e-2
                and np.abs(np.sum(got["root_rot"] * rows[:, 3:7], axis=1)).min() > 0.9999
                and np.abs(np.sin((got["dof_pos"] - rows[:, 7:]) / 2)).max() < 1e-3
            )
            found["right" if is_right else "wrong"].append(clip.name)
        notes = [
            (cases[int(Path(path).stem)][0].name, text)
            for path, text in deck.notes
            if path.endswith(".csv")
        ]
    print({outcome: len(names) for outcome, names in found.items()})
    return found, notes


@pytest.mark.parametrize(
    "rewrite",
    [
        pytest.param(lambda clip: wxyz(clip.rows), id="wxyz"),
        pytest.param(lambda clip: clip.isaac_rows, id="isaac"),
        pytest.param(lambda clip: wxyz(clip.isaac_rows), id="both"),
        pytest.param(
            lambda clip: turned(clip.rows, Rotation.from_euler("x", -90, degrees=True)), id="y-up"
        ),
    ],
)
def test_a_clip_in_a_wrong_order_opens_right_or_is_refused(clips, tmp_path, rewrite):
    found, _ = outcomes(tmp_path, [(clip, rewrite(clip), clip.rows) for clip in short(clips)])
    assert found["wrong"] == []
    assert len(found["right"]) >= 0.95 * len(clips), found["refused"]


def test_a_right_clip_is_unchanged_and_raises_no_warning(clips, tmp_path):
    found, notes = outcomes(tmp_path, [(clip, clip.rows, clip.rows) for clip in clips])
    assert (found["wrong"], found["refused"], notes) == ([], [], [])


def with_fault(rows, fps, fault, random):
    rows = turned(rows, Rotation.from_rotvec([0, 0, random.uniform(0, 2 * np.pi)]))
    if fault in ("floats", "sinks"):
        rows[:, 2] += random.uniform(0.05, 1) * (1 if fault == "floats" else -1)
    elif fault == "skates":
        rows[:, :2] += np.arange(len(rows))[:, None] / fps * random.normal(size=2)
    elif fault == "stays put":
        rows[:, :2] = rows[0, :2]
    elif fault == "teleports":
        rows[len(rows) // 2 :, :3] += random.normal(size=3) * [3, 3, 0.3]
    return rows


@pytest.mark.parametrize("fault", ["turned", "floats", "sinks", "skates", "stays put", "teleports"])
def test_a_right_clip_with_a_fault_is_unchanged(clips, tmp_path, fault):
    random = np.random.default_rng(0)
    cases = [(clip, with_fault(clip.rows, clip.fps, fault, random)) for clip in short(clips)]
    found, _ = outcomes(tmp_path, [(clip, rows, rows) for clip, rows in cases])
    assert (found["wrong"], found["refused"]) == ([], [])


@pytest.mark.parametrize("fault", ["turned", "floats", "sinks", "skates", "stays put"])
def test_a_right_clip_that_also_stands_as_wxyz_is_unchanged(clips, tmp_path, fault):
    """Facing +X, a robot is upright in both orders."""
    random = np.random.default_rng(0)
    cases = [(clip, with_fault(clip.rows, clip.fps, fault, random)) for clip in short(clips)]
    cases = [(clip, facing(rows, 0)) for clip, rows in cases]
    found, _ = outcomes(tmp_path, [(clip, rows, rows) for clip, rows in cases])
    assert (found["wrong"], found["refused"]) == ([], [])


def moved(clips, case):
    random = np.random.default_rng(0)
    if case == "faces -X":
        return [(clip, facing(clip.rows, np.pi)) for clip in short(clips)]
    return [(clip, with_fault(clip.rows, clip.fps, case, random)) for clip in short(clips)]


def has_fixed_upright_root(rows):
    """Whether, read as xyzw, the root never moves and is within 10 degrees of upright."""
    up = Rotation.from_quat(rows[0, 3:7]).apply([0, 0, 1])
    return up[2] > np.cos(np.radians(10)) and np.ptp(rows[:, :7], axis=0).max() < 1e-3


@pytest.mark.parametrize(
    ("case", "most_wrong", "moving_misses"),
    [
        ("turned", 0, []),
        ("faces -X", 30, []),
        ("floats", 2, []),
        ("sinks", 3, ["smpl/smpl_run.csv[0]"]),
    ],
)
def test_a_moved_wxyz_clip_opens_wrong_only_within_the_stated_limits(
    clips, tmp_path, case, most_wrong, moving_misses
):
    """See docs/formats.md. A fixed root that faces -X reads as a right one that faces +X."""
    cases = [(clip, wxyz(rows), rows) for clip, rows in moved(clips, case)]
    found, _ = outcomes(tmp_path, cases)
    fixed = {clip.name for clip, written, _ in cases if has_fixed_upright_root(written)}
    assert set(found["wrong"]) - fixed <= set(moving_misses)
    assert len(found["wrong"]) <= most_wrong


@pytest.mark.parametrize(("case", "most_wrong"), [("floats", 28), ("sinks", 26)])
def test_a_y_up_clip_off_its_floor_opens_wrong_only_within_the_stated_limits(
    clips, tmp_path, case, most_wrong
):
    to_y_up = Rotation.from_euler("x", -90, degrees=True)
    cases = [(clip, turned(rows, to_y_up), rows) for clip, rows in moved(clips, case)]
    found, _ = outcomes(tmp_path, cases)
    assert len(found["wrong"]) <= most_wrong


@pytest.mark.parametrize("case", ["faces -X", "sinks"])
def test_the_option_that_a_refusal_names_opens_the_clip(clips, tmp_path, case):
    cases = [(clip, wxyz(rows), rows) for clip, rows in moved(clips, case)]
    found, _ = outcomes(tmp_path, cases, source_quat="wxyz")
    assert (found["wrong"], found["refused"]) == ([], [])


@pytest.mark.parametrize("seconds", [0, 1, 3])
def test_each_part_of_a_fall_a_roll_or_a_flip_is_unchanged(clips, tmp_path, seconds):
    parts = []
    for clip in clips:
        if any(word in clip.name.lower() for word in ("getup", "roll", "flip", "spinkick")):
            length = 1 + round(seconds * clip.fps)
            starts = range(0, len(clip.rows), max(length // 2, 20))
            parts += [clip.part(slice(start, start + length)) for start in starts]
    assert len(parts) > 100
    found, _ = outcomes(tmp_path, [(part, part.rows, part.rows) for part in parts])
    assert (found["wrong"], found["refused"]) == ([], [])
