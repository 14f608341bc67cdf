"""Motion as text: plain CSV, BONES-SEED, SONIC folders, and the manifests that list them."""

import json
import os

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from support import datasets
from support.accuracy import assert_matches
from support.datasets import DEMO_ROBOT
from support.process import info
from support.reference import Motion, Robot
from support.settings import real_data

G1 = "robots/g1_29dof/g1_29dof_rev_1_0.xml"
# The MJCF joint in each of Isaac Sim's columns, as G1 deployment code lists them.
G1_ISAAC = [0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 15, 22, 4, 10, 16, 23, 5, 11, 17, 24, 18, 25, 19]
G1_ISAAC += [26, 20, 27, 21, 28]
# The bodies in SONIC's example folders, by Isaac Sim's numbers.
SONIC_BODIES = [0, 4, 10, 18, 5, 11, 19, 9, 16, 22, 28, 17, 23, 29]


def motion_of(rows, robot, fps):
    return Motion(robot, fps, rows[:, :3], Rotation.from_quat(rows[:, 3:7]), rows[:, 7:])


def write_table(path, names, rows, fmt="%.6f"):
    np.savetxt(path, rows, fmt=fmt, delimiter=",", header=",".join(names), comments="")


@pytest.mark.parametrize(
    ("name", "frames", "fps", "option"),
    [
        ("lafan1_dance1_subject2", 3945, 30, ""),
        ("jog_forward_loop_003__A022", 686, 120, ""),
        ("kimodo_output_jumpjack", 120, 30, "--source-quat wxyz"),
        ("right_kick_reference", 612, 50, "--source-joint-order isaac"),
    ],
)
def test_real_csv_files_read_as_numpy_reads_them(serve, name, frames, fps, option):
    path, robot = real_data(f"g1_csv/{name}.csv"), real_data(G1)
    rows = np.loadtxt(path, delimiter=",")
    if "wxyz" in option:
        rows[:, 3:7] = rows[:, [4, 5, 6, 3]]
    if "isaac" in option:
        rows[:, 7:] = rows[:, 7:][:, np.argsort(G1_ISAAC)]
    arguments = [path, "--robot", robot, "--fps", fps]
    server = serve(*arguments, *option.split())
    assert (server.clip(0)["frames"], server.clip(0)["fps"]) == (frames, fps)
    assert_matches(server.frames(0), motion_of(rows, Robot(robot), fps).at_frames, fps=fps)
    assert "warning" not in server.stderr
    if option:
        report, stderr = info(*arguments)
        assert f"its motion shows that it needs {option}," in stderr
        assert report["hash"] == server.get("/v1/dataset")["hash"]


def test_bones_seed_gives_the_motion_that_it_was_made_from(serve, tmp_path):
    robot = Robot(DEMO_ROBOT)
    motion = motion_of(datasets.wander(240, len(robot.dof_names), seed=1, fps=120), robot, 120)
    shuffled = np.random.default_rng(0).permutation(len(robot.dof_names))
    root = [f"root_{kind}{axis}" for kind in ("translate", "rotate") for axis in "XYZ"]
    names = ["Frame", *root, *(f"{robot.dof_names[dof]}_dof" for dof in shuffled)]
    euler = motion.root_rot.as_euler("xyz", degrees=True)
    columns = [
        np.arange(240),
        100 * motion.root_pos,
        euler,
        np.degrees(motion.dof_pos[:, shuffled]),
    ]
    write_table(tmp_path / "take.csv", names, np.column_stack(columns))
    server = serve(tmp_path / "take.csv", "--robot", DEMO_ROBOT)
    assert server.clip(0)["fps"] == 120
    assert_matches(server.frames(0), motion.at_frames, fps=120)


def write_sonic(folder, motion, joints, bodies, indices):
    """`joints` and `bodies` are the robot's, in the folder's order."""
    folder.mkdir(parents=True)
    state = motion.sample(frames=np.arange(motion.frames), vel_at="com")
    for name, field, prefix in [("pos", "dof_pos", "joint"), ("vel", "dof_vel", "joint_vel")]:
        names = [f"{prefix}_{joint}" for joint in range(len(joints))]
        write_table(folder / f"joint_{name}.csv", names, state[field][:, joints])
    for name, values, parts in [
        ("pos", state["body_pos"], list("xyz")),
        ("quat", np.roll(state["body_rot"], 1, axis=-1), list("wxyz")),
        ("lin_vel", state["body_vel"], ["vel_x", "vel_y", "vel_z"]),
        ("ang_vel", state["body_ang_vel"], ["angvel_x", "angvel_y", "angvel_z"]),
    ]:
        names = [f"body_{body}_{part}" for body in range(len(bodies)) for part in parts]
        write_table(
            folder / f"body_{name}.csv", names, values[:, bodies].reshape(motion.frames, -1)
        )
    (folder / "metadata.txt").write_text(f"Body part indexes:\n{np.array(indices)}\n")
    (folder / "info.txt").write_text(f"joint_pos:\n  Sample: {motion.dof_pos[0]}\n")


@pytest.mark.parametrize("layout", ["joints", "bodies"])
@pytest.mark.parametrize("joints", [G1_ISAAC, list(range(29))], ids=["isaac", "mjcf"])
def test_a_sonic_folder_gives_the_motion_that_it_was_made_from(serve, tmp_path, layout, joints):
    robot_file = real_data(G1)
    rows = np.loadtxt(real_data("g1_csv/lafan1_dance1_subject2.csv"), delimiter=",")
    motion = motion_of(rows[600:700], Robot(robot_file), 50)
    bodies = np.array([-1, *G1_ISAAC])[SONIC_BODIES] + 1
    write_sonic(tmp_path / "example/dance", motion, joints, bodies, SONIC_BODIES)
    server = serve(tmp_path, "--robot", robot_file, "--layout", layout, "--strict")
    assert [(clip["name"], clip["fps"]) for clip in server.clips()] == [("example/dance", 50)]
    assert len(server.stderr.split("warning")) == 2, server.stderr

    got, expected = server.frames(0), dict(motion.at_frames)
    if layout == "bodies":
        # The other bodies' velocities are then differences of their poses.
        for field in ("body_vel", "body_ang_vel"):
            got[field], expected[field] = got[field][:, bodies], expected[field][:, bodies]
    assert_matches(got, expected, fps=50)


def test_stray_files_make_no_noise_and_damaged_ones_do(tmp_path):
    dataset = datasets.generated(tmp_path, [10])
    numbers = ", ".join(["0.5"] * 12)
    (tmp_path / "__MACOSX").mkdir()
    for name, content in {
        "README": b"Clips\n",
        ".DS_Store": b"\0\0\0\1Bud1",
        "__MACOSX/._clip0000.csv": b"\0\5\26\7",
        "pelvis.STL": bytes(84),
        "notes.txt": b"",
        "takes.txt": f"Gains that worked:\n{numbers}\nThe rest slide.\n".encode(),
        "metadata.txt": b"Body part indexes:\n[ 0  4 10 18  5 11 19  9 16 22 28 17 23 29]\n",
        "meta.json": b'{"fps": 50}',
        "config.yaml": f"env:\n  gains: [{numbers}]\n  motions:\n  - file: a.pkl\n".encode(),
        "config.json": json.dumps({"gains": [0.5] * 12}, indent=2).encode(),
    }.items():
        (tmp_path / name).write_bytes(content)
    orders = ["--source-quat", "xyzw", "--source-joint-order", "mjcf"]
    report, stderr = info(*dataset.arguments, *orders, "--strict")
    assert (len(report["clips"]), report["skipped"], stderr) == (1, [], "")

    whole = dataset.files[0].read_bytes()
    damaged = {"cut.txt": whole[:-100], "empty.csv": b"", "page.pkl": b"<html>404</html>"}
    for name, content in damaged.items():
        (tmp_path / name).write_bytes(content)
    skipped = info(*dataset.arguments)[0]["skipped"]
    assert {os.path.basename(file["path"]) for file in skipped} == set(damaged)

    (tmp_path / "walk.md").write_bytes(whole)
    assert info(tmp_path / "walk.md", *dataset.options)[0]["frames"] == 10


def listed(path):
    """The file, weight, rate and seconds of each clip that a real manifest lists."""
    if path.suffix == ".txt":
        motions = json.loads(path.read_text())["Motions"]
        return [(motion["File"], motion["Weight"], 30, 0) for motion in motions]
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [
        (
            motion["file"],
            part["weight"],
            motion.get("fps", 30),
            part.get("timings", {}).get("end", 0),
        )
        for motion in yaml.load(path.read_text(), loader)["motions"]
        for part in motion.get("sub_motions", [motion])
    ]


@pytest.mark.parametrize(
    "name",
    [
        "dataset_go2_locomotion.yaml",
        "dataset_reallusion_sword_shield.yaml",
        "humanoid3d_clips_locomotion_getup.txt",
        "protomotions_v2_amass_test.yaml",
        "twist_dataset.yaml",
    ],
)
def test_real_manifests_list_what_python_reads_from_them(tmp_path, name):
    manifest, robot = real_data(f"manifests/{name}"), tmp_path / "robot.xml"
    robot.write_text("<mujoco><worldbody><body><freejoint/></body></worldbody></mujoco>")
    expected = {}
    for file, weight, fps, end in listed(manifest):
        # The files are not part of the data, so each is a still pose a second longer than needed.
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text("0,0,1,0,0,0,1\n" * (round((end + 1) * fps) if end else 1))
        expected[os.path.splitext(file)[0]] = (weight, fps, pytest.approx(end, abs=1 / fps))
    report, _ = info(manifest, "--root", tmp_path, "--robot", robot, "--fps", 30, "--strict")
    assert {
        clip["name"].split("@")[0]: (clip["weight"], clip["fps"], clip["duration"])
        for clip in report["clips"]
    } == expected
