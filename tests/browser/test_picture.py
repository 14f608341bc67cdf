"""What reaches the screen, on WebGL2 and WebGPU."""

import numpy as np
import pytest
from viewer_page import STAGE, STAGE_CENTRE, address, assert_right_pose

from support import datasets
from support.process import Server, eventually


@pytest.fixture(scope="module")
def url():
    with Server() as server:
        yield server.url + "/"


def limbs(pixels):
    """Masks of the robot's blue left and orange right. Nothing else on the stage is so vivid."""
    blueness = pixels[..., 2] - pixels[..., 0]
    return blueness > 70, blueness < -70


def assert_robot_is_centred_on_a_floor(viewer):
    pixels = viewer.pixels(STAGE)
    left, right = limbs(pixels)
    assert min(left.sum(), right.sum()) > 150
    columns = np.nonzero(left | right)[1] + STAGE[0]
    assert abs(columns.mean() - STAGE_CENTRE[0]) < 25
    floor_beside_it = pixels[-1, :120].sum(axis=-1)
    assert np.abs(floor_beside_it[3:] - floor_beside_it[:-3]).max() > 8, "no squares"


@pytest.mark.parametrize("graphics", ["webgl2", "webgpu"])
@pytest.mark.parametrize("source", ["demo", "g1_csv", "g1_asap"])
def test_the_robot_is_drawn(view, serve, graphics, source):
    dataset = getattr(datasets, source)()
    server = serve() if source == "demo" else serve(*dataset.arguments)
    travel = [np.linalg.norm(motion.root_pos[-1, :2]) for motion in dataset.motions]
    farthest = np.argmax(travel)
    frame = dataset.motions[farthest].frames - 1
    viewer = view(f"{server.url}/{address(dataset.names[farthest], frame)}", graphics)
    state = viewer.wait(frame=frame)
    assert state["backend"] == graphics
    assert_right_pose(state, dataset)
    viewer.repaint()
    assert_robot_is_centred_on_a_floor(viewer)

    before = viewer.pixels(STAGE)
    viewer.press("Space")
    viewer.wait("state.frame > 10 && state.frame < 60")
    viewer.press("Space")
    assert_right_pose(viewer.wait(playing=False), dataset)
    assert not np.array_equal(viewer.pixels(STAGE), before)


def test_orbit_and_zoom_move_the_camera_and_not_the_robot(view, url):
    viewer = view(url + address("squat", 0))
    state = viewer.wait()
    viewer.repaint()

    def left_limbs_are_to_the_right():
        left, right = (np.nonzero(mask)[1].mean() for mask in limbs(viewer.pixels(STAGE)))
        return left > right

    # It faces the camera at first; half a turn shows its back.
    assert left_limbs_are_to_the_right()
    viewer.drag((180, 150), (630, 150))
    eventually(lambda: not left_limbs_are_to_the_right())

    size = np.sum(limbs(viewer.pixels(STAGE)))
    viewer.page.mouse.wheel(0, 400)
    eventually(lambda: 0 < np.sum(limbs(viewer.pixels(STAGE))) < size / 2)
    assert viewer.state() == state


@pytest.mark.parametrize(
    "script",
    ["delete Navigator.prototype.gpu", "navigator.gpu.requestAdapter = async () => null"],
    ids=["no WebGPU", "no adapter"],
)
def test_webgl2_is_the_fallback(view, url, script):
    viewer = view(url + address("walk", 0), "webgpu", f"if (navigator.gpu) {script}")
    assert viewer.wait()["backend"] == "webgl2"
    viewer.repaint()
    assert_robot_is_centred_on_a_floor(viewer)


def test_with_neither_the_page_says_so(view, url):
    script = "delete Navigator.prototype.gpu; HTMLCanvasElement.prototype.getContext = () => null"
    view(url, script=script).wait_for_notice("needs WebGPU or WebGL2")
