"""The address, the keys and the mouse."""

import numpy as np
import pytest
from PIL import Image
from viewer_page import ROOMY, address, assert_right_pose

from support import datasets
from support.process import eventually


def last_frame(dataset, name):
    return dataset.motions[dataset.names.index(name)].frames - 1


def test_with_no_address_the_first_clip_plays(view, url, demo):
    viewer = view(url)
    state = viewer.wait("state.frame > 5", clip=demo.names[0], playing=True)
    assert set(state) == {"clip", "frame", "playing", "body_pos", "backend"}
    assert_right_pose(state, demo)


def test_the_address_holds_the_view(view, url, demo):
    viewer = view(url + address("walk", 40))
    state = viewer.wait()
    assert (state["clip"], state["frame"], state["playing"]) == ("walk", 40, False)
    assert_right_pose(state, demo)

    viewer.go(address("kick", 33))
    assert_right_pose(viewer.wait(clip="kick", frame=33, playing=False), demo)
    viewer.press("ArrowRight")
    viewer.wait_for_address(address("kick", 34))
    viewer.page.go_back()
    assert_right_pose(viewer.wait(clip="walk", frame=40, playing=False), demo)


def test_a_bad_address_is_explained(view, url, demo):
    viewer = view(url + address("moonwalk", 3))
    viewer.wait_for_notice("moonwalk")
    assert viewer.state()["clip"] is None
    viewer.go("#clip=walk&frame=ten")
    viewer.wait_for_notice("`ten` is not a frame number")
    viewer.go(address("walk", 99999))
    viewer.wait_for_notice("no frame 99999")
    assert_right_pose(viewer.wait(frame=last_frame(demo, "walk")), demo)
    viewer.go(address("walk", 1))
    viewer.page.get_by_role("status").wait_for(state="hidden")


def test_awkward_names_and_a_clip_of_one_frame(view, serve, tmp_path, demo):
    name = "día 1/50% a&b=c+#2"
    rows = datasets.wander(1, len(demo.robot.dof_names), seed=1)
    for file in ("a", name):
        datasets.write_csv(tmp_path / f"{file}.csv", rows)
    dataset = datasets.csv_folder(tmp_path)
    viewer = view(f"{serve(*dataset.arguments).url}/{address(name)}")
    assert_right_pose(viewer.wait(clip=name, frame=0, playing=True), dataset)
    viewer.press("Space")
    viewer.wait_for_address(address(name, 0))


def test_keys_work_with_no_click_first(view, url, demo):
    viewer = view(url + address("walk", 1))
    viewer.wait()
    for keys, frame in [
        (["ArrowRight"], 2),
        (["ArrowLeft"] * 5, 0),
        (["ArrowRight"] * 40, 40),
        (["Shift+ArrowLeft"], 30),
    ]:
        for key in keys:
            viewer.press(key)
        assert_right_pose(viewer.wait(frame=frame, playing=False), demo)

    viewer.press("Space")
    assert_right_pose(viewer.wait("state.frame > 50", playing=True), demo)
    assert_right_pose(viewer.wait("state.frame < 50", playing=True), demo)
    viewer.press("Space")
    paused = viewer.wait(playing=False)
    assert_right_pose(paused, demo)
    viewer.wait_for_address(address("walk", paused["frame"]))
    assert viewer.state() == paused

    viewer.press("ArrowUp")
    viewer.wait(clip=demo.names[demo.names.index("walk") - 1], playing=True)


def test_buttons_and_scrubbing(view, url, demo):
    viewer = view(url + address("walk", 10))
    viewer.wait()
    viewer.click("Step on")
    viewer.wait(frame=11)
    viewer.click("Step back")
    viewer.wait(frame=10)
    viewer.click("Play or pause")
    viewer.wait(playing=True)

    last, middle = last_frame(demo, "walk"), viewer.on_timeline(0.5)
    viewer.click(middle)
    assert_right_pose(viewer.wait(f"Math.abs(state.frame - {last / 2}) <= 1", playing=False), demo)
    viewer.drag(middle, np.add(viewer.on_timeline(1), (20, -50)))
    assert_right_pose(viewer.wait(frame=last), demo)
    # No control has taken the keys for itself.
    viewer.press("ArrowLeft")
    viewer.wait(frame=last - 1)


def test_speed_scales_the_clips_time(view, url):
    # The page's clock advances a thirtieth of a second a repaint, however slow the machine is.
    clock = """let now = 0; const ask = requestAnimationFrame; performance.now = () => now;
        window.frames_seen = new Set();
        requestAnimationFrame = draw => ask(time => { draw(time); now += 33.4;
            if (window.motiondeck?.state().playing) frames_seen.add(motiondeck.state().frame) })"""
    viewer = view(url + address("turn", 0), script=clock)
    viewer.settle()
    viewer.click("1\N{MULTIPLICATION SIGN}")
    viewer.click("4\N{MULTIPLICATION SIGN}")
    viewer.wait_for_setting("speed", "4")
    viewer.press("Space")
    viewer.wait("state.frame > 60")
    assert np.median(np.diff(viewer.page.evaluate("[...frames_seen]"))) >= 4
    for _ in range(3):
        viewer.press("[")
    viewer.wait_for_setting("speed", "0.5")


def test_a_loop_keeps_playing_within_its_frames(view, url, demo):
    viewer = view(url + address("turn", 70))
    viewer.wait()
    for key in ["i", "Shift+ArrowRight", "Shift+ArrowRight", "o", "Home", "Space"]:
        viewer.press(key)
    viewer.wait_for_setting("loop", "70-90")
    frame, laps = viewer.wait("state.frame > 0", playing=True)["frame"], 0
    while laps < 2:
        state = viewer.wait(f"state.frame !== {frame}")
        assert 70 <= state["frame"] <= 90
        frame, laps = state["frame"], laps + (state["frame"] < frame)

    viewer.click("Loop")
    viewer.wait_for_setting("loop", None)
    viewer.page.keyboard.down("Shift")
    viewer.drag(viewer.on_timeline(0.5), viewer.on_timeline(1.01))
    viewer.page.keyboard.up("Shift")
    last = last_frame(demo, "turn")
    eventually(
        lambda: viewer.settings().get("loop") in {f"{last // 2 + up}-{last}" for up in (0, 1)}
    )


def test_a_link_restores_the_whole_view(view, url):
    first = view(url + address("kick", 30), size=ROOMY)
    first.settle()
    first.drag((500, 200), (620, 260))
    for label in ["Trail", "Axes", "Follow", "Robot"]:
        first.click(label)
    first.click(next(name for name in first.texts(".*hip.*") if not name.startswith("origin")))
    first.press("]")
    first.press("r")
    first.wait_for_setting("speed", "2")
    assert set(first.settings()) == {"clip", "frame", "speed", "camera", "fixed", "show", "plot"}

    second = view(first.page.url, size=ROOMY)
    for viewer in (first, second):
        viewer.page.mouse.move(0, 0)
        viewer.settle()
    assert second.state() == first.state()
    difference = np.abs(second.pixels(second.viewport()) - first.pixels(first.viewport()))
    assert difference.mean() < 0.5


def test_the_help_lists_the_keys_until_it_is_dismissed(view, url):
    viewer = view(url + address("walk", 0), size=ROOMY)
    viewer.wait()
    for open_it in (lambda: viewer.press("?"), lambda: viewer.click("?")):
        open_it()
        viewer.box("Shortcuts")
        assert viewer.texts("Space")
        viewer.press("Escape")
        eventually(lambda: not viewer.texts("Shortcuts"))


@pytest.mark.parametrize("by", ["button", "key"])
def test_a_screenshot_saves_the_viewport(view, url, by):
    viewer = view(url + address("kick", 30), size=ROOMY)
    viewer.settle()
    with viewer.page.expect_download() as saving:
        viewer.click("Screenshot") if by == "button" else viewer.press("s")
    download = saving.value
    assert download.suggested_filename == "kick-30.png"
    saved = np.asarray(Image.open(download.path()).convert("RGB"), int)
    assert np.abs(saved - viewer.pixels(viewer.box("viewport")))[60:-60].max() <= 2


def test_fast_scrubbing_and_switching_never_mixes_clips(view, url, demo):
    """Every repaint is recorded, with the caption that it drew."""
    record = """const ask = requestAnimationFrame; window.drawn = [];
        requestAnimationFrame = draw => ask(time => { draw(time); const api = window.motiondeck;
            if (api) drawn.push([api.state(), api._screen().labels]) })"""
    viewer = view(url + address(demo.names[0], 0), script=record)
    viewer.settle()
    random, left = np.random.default_rng(0), viewer.box("viewport")[0]
    places = [viewer.on_timeline(share) for share in random.random(40)]
    for place in places:
        viewer.press(random.choice(["ArrowDown", "ArrowDown", "ArrowUp"]))
        viewer.page.mouse.click(*place)
        viewer.repaint()
    drawn = viewer.page.evaluate("drawn")
    assert len({state["clip"] for state, _ in drawn}) > 2
    for state, labels in drawn:
        assert_right_pose(state, demo)
        assert [text for text, box in labels if text in demo.names and box[0] > left] == [
            state["clip"]
        ]


def test_a_long_clip_plays_before_most_of_it_has_come(view, serve, tmp_path):
    dataset = datasets.generated(tmp_path, [20_000])
    count = """window.received = 0; const Socket = WebSocket;
        WebSocket = class extends Socket { constructor(url) { super(url);
            this.addEventListener("message", ({ data }) => received += data.byteLength) } }"""
    viewer = view(serve(*dataset.arguments).url, script=count)
    assert_right_pose(viewer.wait("state.frame > 10", playing=True), dataset)
    positions_alone = 20_000 * len(dataset.robot.body_names) * 12
    assert viewer.page.evaluate("received") < positions_alone / 4


def test_a_paused_viewer_does_not_repaint(view, url):
    viewer = view(url + address("walk", 5))
    viewer.settle()

    def rests_through_some_memory_reports():
        before = viewer.screen()["repaints"]
        viewer.page.wait_for_timeout(1500)
        return viewer.screen()["repaints"] == before

    assert any(rests_through_some_memory_reports() for _ in range(5))
