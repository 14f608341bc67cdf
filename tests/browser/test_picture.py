"""What reaches the screen, on WebGL2 and WebGPU."""

import struct
from itertools import combinations

import numpy as np
import pytest
from viewer_page import HELD, ROOMY, WARNING, address, assert_right_pose, centre, has_colour

from support import datasets
from support.process import eventually


def limbs(pixels):
    """Masks of the robot's blue left and orange right. Nothing else on the viewport is so vivid."""
    blueness = pixels[..., 2] - pixels[..., 0]
    return blueness > 70, blueness < -70


def assert_robot_is_centred_on_a_floor(viewer):
    viewer.settle()
    viewport = viewer.viewport()
    pixels = viewer.pixels(viewport)
    left, right = limbs(pixels)
    assert min(left.sum(), right.sum()) > 150
    columns = np.nonzero(left | right)[1] + viewport[0]
    assert abs(columns.mean() - centre(viewport)[0]) < 25
    floor_beside_it = pixels[-1, :120].sum(axis=-1)
    assert np.abs(floor_beside_it[3:] - floor_beside_it[:-3]).max() > 8, "no squares"


@pytest.mark.parametrize(
    ("source", "graphics"), [("demo", "webgl2"), ("demo", "webgpu"), ("g1_asap", "webgl2")]
)
def test_the_robots_bones_are_drawn(view, serve, graphics, source):
    dataset = getattr(datasets, source)()
    server = serve() if source == "demo" else serve(*dataset.arguments)
    travel = [np.linalg.norm(motion.root_pos[-1, :2]) for motion in dataset.motions]
    farthest = np.argmax(travel)
    frame = dataset.motions[farthest].frames - 1
    viewer = view(f"{server.url}/{address(dataset.names[farthest], frame)}&show=bones", graphics)
    state = viewer.wait(frame=frame)
    assert state["backend"] == graphics
    assert_right_pose(state, dataset)
    assert_robot_is_centred_on_a_floor(viewer)

    before = viewer.pixels(viewer.viewport())
    viewer.press("Space")
    viewer.wait("state.frame > 10 && state.frame < 60")
    viewer.press("Space")
    assert_right_pose(viewer.wait(playing=False), dataset)
    assert not np.array_equal(viewer.pixels(viewer.viewport()), before)


TOY = """<mujoco><asset><mesh name="wedge" file="wedge.stl"/></asset><worldbody>
  <body name="base"><freejoint/>
    <geom type="box" size=".15 .15 .3" rgba="1 0 0 1"/>
    <body name="arm" pos="0 .5 0"><joint name="lift" axis="1 0 0"/>
      <geom type="mesh" mesh="wedge" rgba="0 1 0 1"/>
    </body>
    <body name="ball" pos="0 -.5 0"><joint name="roll"/>
      <geom size=".15" rgba="0 0 1 1"/><geom size=".4" group="3" rgba="1 1 0 1"/>
    </body>
  </body></worldbody></mujoco>"""


@pytest.mark.parametrize("graphics", ["webgl2", "webgpu"])
def test_shapes_and_meshes_are_drawn_on_their_bodies_in_their_colours(
    view, serve, tmp_path, graphics
):
    corners = 0.15 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], np.float32)
    faces = [
        bytes(12) + corners[list(face)].tobytes() + bytes(2) for face in combinations(range(4), 3)
    ]
    (tmp_path / "wedge.stl").write_bytes(bytes(80) + struct.pack("<I", 4) + b"".join(faces))
    (tmp_path / "toy.xml").write_text(TOY)
    clip = datasets.write_csv(tmp_path / "still.csv", [[0, 0, 0.3, 0, 0, 0, 1, 0, 0]] * 2)
    server = serve(clip, "--robot", tmp_path / "toy.xml", "--fps", 30)
    viewer = view(f"{server.url}/#frame=0&camera=0,10,3", graphics)
    viewer.settle()
    for channel, body in enumerate(["base", "arm", "ball"]):
        x, y = map(round, centre(viewer.box(f"origin of {body}")))
        ((colour,),) = viewer.pixels((x, y, x + 1, y + 1))
        assert colour[channel] > 1.7 * np.delete(colour, channel).max(), f"{body}: {colour}"


def test_the_g1s_meshes_replace_its_bones_and_a_click_names_the_body(view, serve):
    dataset = datasets.g1_csv()
    viewer = view(f"{serve(*dataset.arguments).url}/{address(dataset.names[0], 20)}&camera=0,5,2")
    viewer.settle()
    assert np.sum(limbs(viewer.pixels(viewer.viewport()))) == 0
    viewer.click("origin of left_knee_link")
    eventually(lambda: viewer.settings().get("body") in {"left_knee_link", "left_hip_yaw_link"})


def test_a_click_on_a_body_shows_its_values(view, url, demo):
    viewer = view(url + address("walk", 20), size=ROOMY)
    viewer.settle()
    body = demo.robot.body_names.index("head")
    viewer.click("origin of head")
    viewer.wait_for_setting("body", "head")
    expected = demo.motions[demo.names.index("walk")].sample(frames=[20])
    shown = [np.array(text.split(), float) for text in viewer.texts(r"(-?\d+\.\d{3} *){3}")]
    for values, field in zip(shown, ["body_pos", "body_vel", "body_ang_vel"], strict=True):
        assert np.abs(values - expected[field][0, body]).max() < 0.011

    viewer.click(tuple(viewer.viewport()[:2]))
    viewer.wait_for_setting("body", None)


def test_each_aid_is_drawn_while_it_is_on(view, url):
    viewer = view(url + address("walk", 40), size=ROOMY)

    def count(colour):
        viewer.settle()
        return has_colour(viewer.pixels(viewer.viewport()), colour, within=12).sum()

    green_axis, trail = (0x8A, 0xE0, 0x5C), (0x8B, 0x85, 0xE8)
    for label, colour in [
        ("Axes", green_axis),
        ("Trail", trail),
        ("Velocities", WARNING),
        ("Contacts", HELD),
    ]:
        before = count(colour)
        viewer.click(label)
        assert count(colour) > before + 15, label
        viewer.press(label[0].lower())
        assert count(colour) == before


def test_presets_show_the_robots_own_front_side_and_top(view, url, demo):
    motion = demo.motions[demo.names.index("turn")]
    frame = motion.frames // 2
    viewer = view(url + address("turn", frame), size=ROOMY)
    viewer.settle()
    heading = np.degrees(motion.root_rot[frame].as_euler("ZYX")[0])
    for label, turn, elevation in [("Front", 0, 3), ("Side", -90, 3), ("Top", 180, 86)]:
        before = viewer.settings().get("camera")
        viewer.click(label)
        eventually(lambda before=before: viewer.settings().get("camera") != before)
        camera = np.array(viewer.settings()["camera"].split(","), float)
        assert abs((camera[0] - heading - turn + 180) % 360 - 180) < 25
        assert abs(camera[1] - elevation) < 1
    viewer.press("0")
    viewer.wait_for_setting("camera", None)


def test_a_fixed_camera_lets_the_robot_walk_away(view, url, demo):
    viewer = view(url + address("walk", 0))
    viewer.settle()
    root = f"origin of {demo.robot.body_names[0]}"

    def astray():
        viewer.settle()
        return abs(centre(viewer.box(root))[0] - centre(viewer.viewport())[0])

    viewer.press("f")
    for _ in range(3):
        viewer.press("Shift+ArrowRight")
    assert astray() > 40
    viewer.press("f")
    assert astray() < 40


def test_two_clips_are_compared_overlaid_or_side_by_side(view, serve, demo):
    server = serve()
    viewer = view(f"{server.url}/{address('walk', 30)}", size=ROOMY)
    viewer.settle()
    viewer.page.mouse.move(*centre(viewer.box("kick")))
    viewer.click("Compare")
    viewer.wait_for_setting("over", "kick")

    def other_robots_column():
        viewer.settle()
        left, top, right, bottom = viewer.viewport()
        red, green, blue = np.moveaxis(viewer.pixels((left, top + 30, right, bottom)), -1, 0)
        is_other = (green > red + 25) & (np.abs(blue - green) < 35)
        assert is_other.sum() > 1000
        return left + np.nonzero(is_other)[1].mean()

    root = f"origin of {demo.robot.body_names[0]}"
    assert abs(other_robots_column() - viewer.box(root)[0]) < 50
    assert {clip["name"] for clip in server.clips() if clip["pins"]} == {"walk", "kick"}
    viewer.click("Side by side")
    assert other_robots_column() - viewer.box(root)[0] > 150
    assert_right_pose(viewer.state(), demo)
    viewer.click("Stop")
    eventually(lambda: [clip["name"] for clip in server.clips() if clip["pins"]] == ["walk"])


def test_orbit_and_zoom_move_the_camera_and_not_the_robot(view, url):
    viewer = view(url + address("squat", 0) + "&show=bones")
    state = viewer.wait()
    viewer.repaint()

    def left_limbs_are_to_the_right():
        left, right = (
            np.nonzero(mask)[1].mean() for mask in limbs(viewer.pixels(viewer.viewport()))
        )
        return left > right

    # It faces the camera at first; half a turn shows its back.
    assert left_limbs_are_to_the_right()
    viewer.drag((180, 150), (630, 150))
    eventually(lambda: not left_limbs_are_to_the_right())

    size = np.sum(limbs(viewer.pixels(viewer.viewport())))
    viewer.page.mouse.wheel(0, 400)
    eventually(lambda: 0 < np.sum(limbs(viewer.pixels(viewer.viewport()))) < size / 2)
    assert viewer.state() == state


@pytest.mark.parametrize(
    "script",
    ["delete Navigator.prototype.gpu", "navigator.gpu.requestAdapter = async () => null"],
    ids=["no WebGPU", "no adapter"],
)
def test_webgl2_is_the_fallback(view, url, script):
    viewer = view(
        url + address("walk", 0) + "&show=bones", "webgpu", f"if (navigator.gpu) {script}"
    )
    assert viewer.wait()["backend"] == "webgl2"
    assert_robot_is_centred_on_a_floor(viewer)


def test_with_neither_the_page_says_so(view, url):
    script = "delete Navigator.prototype.gpu; HTMLCanvasElement.prototype.getContext = () => null"
    view(url, script=script).wait_for_notice("needs WebGPU or WebGL2")
