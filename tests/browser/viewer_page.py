"""Chromium, and the viewer in it as a user meets it: keys, mouse, address and pixels."""

import io
import shutil
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

from support.process import PATIENCE_S

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
]
# Both draw in software, so that every machine sees the same.
GRAPHICS = {
    "webgl2": ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"],
    "webgpu": [
        "--use-angle=swiftshader",
        "--enable-unsafe-swiftshader",
        "--enable-unsafe-webgpu",
        "--use-webgpu-adapter=swiftshader",
        "--enable-features=Vulkan",
        "--use-vulkan=swiftshader",
    ],
}

# The canvas has no elements to look up, so these say where its controls are. It is small
# because every pixel is drawn in software.
WIDTH, HEIGHT = 640, 400
LIST_WIDTH = WIDTH // 4
SEARCH_BOX = (80, 58)
FIRST_ROW_Y, ROW_HEIGHT = 96, 28
TRANSPORT_Y = HEIGHT - 74
BACK_BUTTON, PLAY_BUTTON, FORWARD_BUTTON = ((LIST_WIDTH + x, TRANSPORT_Y) for x in (28, 64, 100))
TRACK_LEFT, TRACK_RIGHT = LIST_WIDTH + 134, WIDTH - 26
MEMORY_BAR = (LIST_WIDTH + 12, HEIGHT - 43, WIDTH - 12, HEIGHT - 42)
MEMORY_LEGEND = (LIST_WIDTH + 12, HEIGHT - 34, WIDTH - 12, HEIGHT - 12)
# Without its captions.
STAGE = (LIST_WIDTH + 2, 64, WIDTH, HEIGHT - 138)
STAGE_CENTRE = ((LIST_WIDTH + WIDTH) // 2, (HEIGHT - 102) // 2)

HELD, CACHED, FREE = (0x47, 0xD6, 0xA5), (0x8B, 0x85, 0xE8), (0x38, 0x41, 0x50)
WARNING = (0xF2, 0xC0, 0x6B)
POSITION_LIMIT_M = 1e-4


def launch(playwright, graphics):
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.fail(f"none of {names} is on PATH: install Chromium", pytrace=False)
    return playwright.chromium.launch(executable_path=path, args=QUIET + GRAPHICS[graphics])


def address(clip, frame=None):
    return f"#clip={quote(clip, safe='/@')}" + ("" if frame is None else f"&frame={frame}")


def assert_right_pose(state, dataset):
    """The positions drawn are MuJoCo's, for the clip and frame reported."""
    motion = dataset.motions[dataset.names.index(state["clip"])]
    assert isinstance(state["frame"], int)
    assert 0 <= state["frame"] < motion.frames
    (expected,) = motion.sample(frames=[state["frame"]])["body_pos"]
    assert np.shape(state["body_pos"]) == expected.shape
    error = np.linalg.norm(state["body_pos"] - expected, axis=-1).max()
    assert error <= POSITION_LIMIT_M, f"{state['clip']}, frame {state['frame']}: off by {error} m"


def has_colour(pixels, colour, within=4):
    return np.abs(pixels - colour).max(axis=-1) <= within


class Viewer:
    """One tab. `problems` collects what its console reports of the page and of the GPU."""

    def __init__(self, browser):
        self.page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        self.page.set_default_timeout(PATIENCE_S / 3 * 1000)
        self.problems = []
        self.page.on("pageerror", lambda error: self.problems.append(str(error)))
        self.page.on("console", self._note)

    def _note(self, message):
        text = message.text
        broken = message.type == "error" or "invalid" in text.lower()
        if broken and "WebSocket connection" not in text:
            self.problems.append(text)

    def state(self):
        return self.page.evaluate("window.motiondeck.state()")

    def wait(self, condition="true", **expected):
        """The first state with these values for which `condition`, JavaScript of `state`, holds."""
        return self.page.wait_for_function(
            f"""expected => {{
                const state = window.motiondeck?.state();
                const same = ([key, value]) => state[key] === value;
                const matches = state?.clip && Object.entries(expected).every(same);
                return matches && ({condition}) && state;
            }}""",
            arg=expected,
        ).json_value()

    def wait_for_notice(self, text):
        self.page.get_by_role("status").filter(has_text=text).wait_for()

    def wait_for_address(self, fragment):
        self.page.wait_for_function("fragment => location.hash === fragment", arg=fragment)

    def go(self, fragment):
        self.page.evaluate("fragment => { location.hash = fragment }", fragment)

    def press(self, key):
        self.page.keyboard.press(key)

    def click(self, point):
        self.page.mouse.click(*point)

    def click_row(self, row):
        self.click((LIST_WIDTH // 2, FIRST_ROW_Y + row * ROW_HEIGHT))

    def drag(self, start, end):
        """Lets the viewer repaint along the way, as it would under a hand."""
        self.page.mouse.move(*start)
        self.page.mouse.down()
        for point in np.linspace(start, end, 4):
            self.page.mouse.move(*point)
            self.repaint()
        self.page.mouse.up()

    def repaint(self):
        self.page.evaluate("new Promise(requestAnimationFrame)")
        self.page.evaluate("new Promise(requestAnimationFrame)")

    def pixels(self, box):
        """RGB rows of the box (left, top, right, bottom)."""
        screenshot = Image.open(io.BytesIO(self.page.screenshot()))
        return np.asarray(screenshot.convert("RGB").crop(box), int)

    def says_it_let_go(self):
        return has_colour(self.pixels(MEMORY_LEGEND), WARNING, within=40).sum() > 20

    def memory_shares(self):
        """The parts of the memory bar that are held, cached and free."""
        bar = self.pixels(MEMORY_BAR)
        return np.array([has_colour(bar, colour).mean() for colour in (HELD, CACHED, FREE)])
