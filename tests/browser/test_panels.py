"""Plots, the scan's flags, what trainers report, and memory."""

import re
from contextlib import ExitStack

import numpy as np
import pytest
from viewer_page import FAILURE, HELD, ROOMY, WARNING, address, assert_right_pose, has_colour

import motiondeck
from support import datasets, faults
from support.process import eventually


def test_a_joints_plot_has_its_curve_and_limits_and_moves_the_playhead(view, url, demo):
    motion, joint = demo.motions[demo.names.index("squat")], "left_knee"
    dof = demo.robot.dof_names.index(joint)
    low, high = demo.robot.model.joint(joint).range
    viewer = view(url + address("squat", 0), size=ROOMY)
    viewer.settle()
    viewer.click("Robot")
    viewer.click(joint, which=0)
    viewer.wait_for_setting("plot", f"dof_pos:{joint}")
    viewer.settle()
    limits = [float(text.split()[1]) for text in viewer.texts("limit .*")]
    assert limits == pytest.approx([low, high], abs=0.006)

    # The white line's height between the two dashed ones is the joint's value.
    left, top, right, bottom = viewer.box("plot")
    pixels = viewer.pixels((left, top, right, bottom))
    dashed = np.flatnonzero(has_colour(pixels, WARNING, within=110).mean(axis=1) > 0.3)
    for frame in np.linspace(10, motion.frames - 30, 6).astype(int):
        column = pixels[:, round(frame / (motion.frames - 1) * (right - left))]
        share = (dashed[-1] - column[:, 2].argmax()) / (dashed[-1] - dashed[0])
        assert abs(share - (motion.dof_pos[frame, dof] - low) / (high - low)) < 0.07

    viewer.click((left + 0.25 * (right - left), top + 30))
    frame = viewer.wait(f"Math.abs(state.frame - {(motion.frames - 1) / 4}) <= 1")["frame"]
    values = [
        float(text)
        for text, box in viewer.screen()["labels"]
        if box[0] > right and top <= box[1] < top + 12
    ]
    assert values == pytest.approx([motion.dof_pos[frame, dof]], abs=1e-3)
    viewer.click("Rate")
    viewer.wait_for_setting("plot", f"dof_vel:{joint}")
    viewer.click("Close")
    viewer.wait_for_setting("plot", None)


def test_a_bodys_plot_gives_each_component(view, url, demo):
    viewer = view(f"{url}{address('kick', 33)}&plot=body_pos:head", size=ROOMY)
    viewer.settle()
    expected = demo.motions[demo.names.index("kick")].sample(frames=[33])["body_pos"]
    shown = [float(text[2:]) for text in viewer.texts(r"[xyz] -?\d\.\d+")]
    assert shown == pytest.approx(expected[0, demo.robot.body_names.index("head")], abs=1e-3)


def test_a_flag_is_one_click_from_its_frame_and_follows_its_threshold(view, serve, demo, tmp_path):
    rows = faults.moved(faults.rows_of(demo, "walk"), slice(50, None), x=1.0)
    datasets.write_csv(tmp_path / "broken.csv", faults.eased(rows, 15, 25, z=-0.2))
    dataset = datasets.csv_folder(tmp_path)
    viewer = view(f"{serve(*dataset.arguments).url}/#frame=0", size=ROOMY)
    viewer.settle()
    viewer.click("mark of teleport")
    assert_right_pose(viewer.wait(frame=50), dataset)
    viewer.press("n")
    viewer.wait("state.frame >= 15 && state.frame <= 25")

    viewer.click("Faults  2")
    (teleport,) = viewer.texts(r"[\d.]+ > 5 m/s")
    assert float(teleport.split()[0]) == pytest.approx(30, abs=0.5)
    viewer.click("frame 50")
    viewer.wait(frame=50)
    viewer.enter("field for teleport", "40")
    viewer.box("Faults  1")
    assert viewer.texts("mark of .*") == ["mark of penetration"]


@pytest.fixture(params=["embedded", "attached", "remote"])
def trainer(request, serve, demo, tmp_path):
    """A deck, and the address of the viewer that should hear from it."""
    with ExitStack() as decks:
        if request.param == "embedded":
            deck = decks.enter_context(motiondeck.open(device="cpu", store=tmp_path))
            yield deck, deck.serve(port=0).url
        elif request.param == "attached":
            server = serve("--socket", tmp_path / "deck.sock")
            yield decks.enter_context(motiondeck.connect(tmp_path / "deck.sock")), server.url
        else:
            server = serve()
            yield decks.enter_context(motiondeck.connect(server.url, device="cpu")), server.url


def test_one_click_leads_from_a_reported_failure_to_its_frame_and_ghost(view, trainer, demo):
    deck, url = trainer
    viewer = view(f"{url}/{address('walk', 0)}", size=ROOMY)
    viewer.settle()
    sampler, envs = deck.sampler(num_envs=8), np.arange(8)
    sampler.reset(envs, clips=deck.ids(["kick"] * 6 + ["run"] * 2))
    sampler.report(
        envs, np.array([1.2, 1.2, 1.2, 0.3, 2, 2, 0.5, 1]), np.array([1, 1, 1, 1, 0, 0, 1, 0], bool)
    )
    sampler.reset(envs)
    # The policy drifts half a metre a second to one side.
    kick, frames = demo.motions[demo.names.index("kick")], np.arange(6, 37)
    drift = (frames - 6)[:, None] / 30 * [0.3, 0.4, 0]
    poses = kick.root_pos[frames] + drift, kick.root_rot[frames].as_quat(), kick.dof_pos[frames]
    deck.log_rollout("kick", 0.2, 1 / 30, *poses)

    counts = re.compile(r"\d of \d; see .*")
    viewer.box("rollout")
    assert viewer.texts(counts) == ["4 of 6; see frame 36", "1 of 2; see frame 15"]
    viewer.click(counts)
    assert_right_pose(viewer.wait(clip="kick", frame=36, playing=False), demo)
    viewer.box("mean 0.500")
    viewer.settle()
    red, green, _ = np.moveaxis(viewer.pixels(viewer.viewport()), -1, 0)
    assert (red > green + 25).sum() > 3000, "no ghost"
    assert has_colour(viewer.pixels(viewer.box("error plot")), FAILURE, within=40).sum() > 50

    def heat(seconds):
        x, y = viewer.on_timeline(seconds / kick.duration)
        return viewer.pixels((x - 2, y + 10, x + 2, y + 11))[..., 0].max()

    assert heat(1.2) > heat(0.3) + 50 > heat(2) + 100
    deck.log_rollout("kick", 1.5, 1 / 30, *poses)
    viewer.box("4 of 6; see frame 75")
    viewer.click("Sort")
    viewer.click("Failure rate")
    eventually(lambda: viewer.listed()[:2] == ["kick", "run"])
    viewer.click("Filter")
    viewer.click("Over 50%")
    viewer.box("1 clip")


def test_the_memory_panel_says_who_holds_what_and_keeps_a_history(view, serve):
    server = serve("--budget", "256KiB")
    viewer = view(f"{server.url}/{address('walk', 0)}", size=ROOMY)
    viewer.settle()
    viewer.click("Memory")
    lease = server.lease([0, 1, 2, 3], owner="<evaluación>")
    viewer.box("<evaluación>")
    (holder,) = (it for it in server.stats()["holders"] if it["clips"] == 4)
    assert viewer.texts(f"4 clips, {holder['bytes'] / 1024:.1f} KiB")
    assert viewer.texts("256.0 KiB") and viewer.texts(r"\d+% lately, \d+% in all")
    assert viewer.texts("this process")
    held_then = server.cache()["held_bytes"] / server.cache()["budget_bytes"]

    def held_shares():
        return has_colour(viewer.pixels(viewer.box("memory history")), HELD).mean(axis=0)

    eventually(lambda: (np.abs(held_shares() - held_then) < 0.03).sum() > 4)
    server.release(lease)
    eventually(lambda: not viewer.texts("<evaluación>") and held_shares()[-1] < held_then / 2)
    assert held_shares().max() == pytest.approx(held_then, abs=0.03)


def test_a_refreshed_clip_is_shown_anew_once_it_is_chosen_again(view, demo, tmp_path):
    rows = faults.rows_of(demo, "walk")
    file = datasets.write_csv(
        tmp_path / "clips/mended.csv", faults.moved(rows, slice(None), z=-0.2)
    )
    options = {"source_quat": "xyzw", "source_joint_order": "mjcf", "device": "cpu", "fps": 30}
    with motiondeck.open(file, robot=datasets.DEMO_ROBOT, store=tmp_path, **options) as deck:
        viewer = view(f"{deck.serve(port=0).url}/#frame=20", size=ROOMY)
        viewer.settle()
        viewer.box("Faults  1")
        datasets.write_csv(file, rows[:60])
        deck.refresh()
        viewer.box(f"frame 20 / {len(rows) - 1}")
        viewer.go("#clip=mended&frame=21")
        viewer.box("frame 21 / 59")
        viewer.settle()
        assert_right_pose(viewer.state(), datasets.csv_folder(file.parent))
        assert not viewer.texts("mark of .*")
