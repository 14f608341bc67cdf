"""Chromium, and the viewer in it as a user meets it: keys, mouse, address and pixels."""

import io
import re
import shutil
from urllib.parse import parse_qsl, quote

import numpy as np
import pytest
from PIL import Image

from support.process import PATIENCE_S, eventually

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

# Small, because every pixel is drawn in software.
SMALL, ROOMY = (640, 400), (1100, 620)

HELD, CACHED, FREE = (0x47, 0xD6, 0xA5), (0x8B, 0x85, 0xE8), (0x38, 0x41, 0x50)
WARNING, FAILURE = (0xF2, 0xC0, 0x6B), (0xFF, 0x5C, 0x7A)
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


def centre(box):
    left, top, right, bottom = box
    return (left + right) / 2, (top + bottom) / 2


class Viewer:
    """One tab. `problems` collects what its console reports of the page and of the GPU."""

    def __init__(self, browser, size=SMALL, density=1):
        viewport = dict(zip(("width", "height"), size, strict=True))
        self.page = browser.new_page(viewport=viewport, device_scale_factor=density)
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

    def settings(self):
        """The address, as a dict."""
        return dict(parse_qsl(self.page.evaluate("location.hash.slice(1)"), keep_blank_values=True))

    def wait_for_setting(self, key, value):
        eventually(lambda: self.settings().get(key) == value)

    def screen(self):
        """A canvas has no elements, so the viewer lists what it has drawn, and where."""
        return self.page.evaluate("window.motiondeck._screen()")

    def settle(self):
        """Waits until all that was asked of the server is on screen."""
        self.repaint()
        self.page.wait_for_function("window.motiondeck?._screen().settled")
        self.repaint()

    def texts(self, pattern=".*"):
        """The labels on screen that match whole, as they were drawn."""
        return [text for text, _ in self.screen()["labels"] if re.fullmatch(pattern, text)]

    def box(self, label, which=0):
        """Waits for a label, or a compiled pattern, and gives its (left, top, right, bottom)."""
        matches = label.fullmatch if isinstance(label, re.Pattern) else label.__eq__

        def found():
            return [box for text, box in self.screen()["labels"] if matches(text)]

        return eventually(found)[which]

    def listed(self):
        """The names in the clip list, from the top."""
        _, below, right, _ = self.box("search")
        labels = self.screen()["labels"]
        left = self.box("Sort")[0] + 8
        return [
            text
            for text, box in labels
            if left < box[0] < left + 12 < right and box[1] > below + 60
        ]

    def click(self, target, which=0):
        """Clicks a point, or a label's middle, as a hand would: there first, then the button."""
        point = target if isinstance(target, tuple) else centre(self.box(target, which))
        self.page.mouse.move(*point)
        self.repaint()
        self.page.mouse.click(*point)
        self.repaint()

    def enter(self, field, text):
        self.click(field)
        self.press("Control+a")
        self.page.keyboard.type(text)
        self.press("Enter")
        self.repaint()

    def download(self, target):
        """Clicks a label, and gives the download that follows."""
        with self.page.expect_download() as download:
            self.click(target)
        return download.value

    def on_timeline(self, share):
        left, top, right, bottom = self.box("timeline")
        return left + share * (right - left), (top + bottom) / 2

    def viewport(self):
        """Its box, without the captions."""
        left, top, right, bottom = self.box("viewport")
        return left + 2, top + 64, right - 2, bottom - 42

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
        return np.asarray(screenshot.convert("RGB").crop(tuple(map(round, box))), int)

    def says_it_let_go(self):
        return bool(self.texts("reading from the store.*"))

    def memory_shares(self):
        """The parts of the memory bar that are held, cached and free."""
        left, top, right, _ = self.box("memory bar")
        bar = self.pixels((left, top + 3, right, top + 4))
        return np.array([has_colour(bar, colour).mean() for colour in (HELD, CACHED, FREE)])
