"""The address, the keys and the mouse."""

import pytest
from viewer_page import (
    BACK_BUTTON,
    FORWARD_BUTTON,
    PLAY_BUTTON,
    SEARCH_BOX,
    TRACK_LEFT,
    TRACK_RIGHT,
    TRANSPORT_Y,
    address,
    assert_right_pose,
)

from support import datasets
from support.process import Server, eventually


@pytest.fixture(scope="module")
def url():
    with Server() as server:
        yield server.url + "/"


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
    viewer.click(FORWARD_BUTTON)
    viewer.wait(frame=11)
    viewer.click(BACK_BUTTON)
    viewer.wait(frame=10)
    viewer.click(PLAY_BUTTON)
    viewer.wait(playing=True)

    last, middle = last_frame(demo, "walk"), ((TRACK_LEFT + TRACK_RIGHT) / 2, TRANSPORT_Y)
    viewer.click(middle)
    assert_right_pose(viewer.wait(f"Math.abs(state.frame - {last / 2}) <= 1", playing=False), demo)
    viewer.drag(middle, (TRACK_RIGHT + 20, TRANSPORT_Y - 50))
    assert_right_pose(viewer.wait(frame=last), demo)
    # No control has taken the keys for itself.
    viewer.press("ArrowLeft")
    viewer.wait(frame=last - 1)


def test_a_click_in_the_list_plays_that_clip(view, url, demo):
    viewer = view(url)
    viewer.wait("state.frame > 5")
    viewer.click_row(3)
    assert_right_pose(viewer.wait(clip=demo.names[3], playing=True), demo)
    viewer.press("Space")
    viewer.wait(clip=demo.names[3], playing=False)


def test_a_long_list_scrolls_and_searches(view, serve, tmp_path):
    dataset = datasets.generated(tmp_path, [2] * 1200)
    viewer = view(f"{serve(*dataset.arguments).url}/{address('clip1150', 0)}")
    viewer.wait()

    def clicked(row):
        viewer.click_row(row)
        viewer.repaint()
        return viewer.state()["clip"]

    # The list opens at the clip shown.
    assert "clip1140" < eventually(lambda: (name := clicked(1)) != "clip1150" and name) < "clip1150"
    viewer.page.mouse.wheel(0, -50_000)
    eventually(lambda: clicked(1) == "clip0001")

    viewer.click(SEARCH_BOX)
    viewer.repaint()
    viewer.page.keyboard.type("p077")
    eventually(lambda: clicked(4) == "clip0774")
    assert_right_pose(viewer.state(), dataset)
    viewer.press("Space")
    viewer.wait(clip="clip0774", playing=False)
