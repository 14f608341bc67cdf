"""The viewer in Chromium, drawing in software, on a dataset of 142,000 clips."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from shutil import which

import httpx
from playwright.sync_api import Page, sync_playwright

from benchmarks.figure import Figure, Target
from support.datasets import DEMO_CLIPS, DEMO_ROBOT
from support.process import Server

CLIPS = 142_000
# The WASM heap grows by pages of 64 KiB, and the script heap is never quite still.
MOST_GROWTH_KIB = 256
CLIP_CHANGES = 500
SEARCHES = ["walk", "KICK_0001", "take_07", "nothing like it", "a"]
CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--enable-unsafe-swiftshader",
    "--js-flags=--expose-gc",
    "--enable-precise-memory-info",
    "--no-proxy-server",
    "--use-angle=swiftshader",
]
# Times each request for the list, from its sending to its answer. Both are variant 0.
STOPWATCH = """window.listed = []; const Socket = WebSocket; let sent;
WebSocket = class extends Socket {
    constructor(url) { super(url); this.addEventListener("message", ({ data, timeStamp }) => {
        if (new Uint8Array(data)[2] === 0) listed.push(timeStamp - sent) }) }
    send(bytes) { if (bytes[2] === 0) sent = performance.now(); super.send(bytes) }
}"""


def write_manifest(folder: Path, clips: int) -> list[str]:
    """Short parts of the demo's clips, named as a large dataset's are."""
    files, names = sorted(DEMO_CLIPS.glob("*.csv")), []
    with (folder / "many.yaml").open("w") as manifest:
        manifest.write("version: 1\nmotions:\n")
        for clip in range(clips):
            file = files[clip % len(files)]
            names.append(f"take_{clip // 1000:03}/{file.stem}_{clip:06}__A{clip % 500:03}")
            manifest.write(f"- {{file: '{file}', name: {names[-1]}, end_s: 0.{1 + clip % 5}}}\n")
    return names


def download_bytes(url: str) -> int:
    with httpx.Client(base_url=url, trust_env=False, headers={"Accept-Encoding": "gzip"}) as http:
        answers = [http.get(path) for path in ("/", "/ui/viewer.js", "/ui/viewer_bg.wasm")]
    return sum(answer.raise_for_status().num_bytes_downloaded for answer in answers)


def search_ms(page: Page) -> float:
    """The slowest search's median over five tries."""
    times: dict[str, list[float]] = {search: [] for search in SEARCHES}
    page.keyboard.press("/")
    for search in SEARCHES * 5:
        page.wait_for_timeout(300)
        page.evaluate("listed.length = 0")
        page.keyboard.press("Control+a")
        page.keyboard.insert_text(search)
        times[search].append(page.wait_for_function("listed[0]").json_value())
    page.keyboard.press("Control+a")
    page.keyboard.press("Backspace")
    page.keyboard.press("Enter")
    return max(map(statistics.median, times.values()))


def idle_repaints(page: Page) -> int:
    page.wait_for_timeout(3000)
    before: int = page.evaluate("motiondeck._screen().repaints")
    time.sleep(10)
    return int(page.evaluate("motiondeck._screen().repaints")) - before


def heaps_after(page: Page, names: list[str]) -> int:
    """Opens each clip, and gives the bytes of the WASM and script heaps together."""
    for name in names:
        page.evaluate("name => { location.hash = `clip=${name}&frame=1&show=trail` }", name)
        is_shown = "name => motiondeck.state().clip === name && motiondeck._screen().settled"
        page.wait_for_function(is_shown, arg=name)
    measure = "listed.length = 0; gc(); performance.memory.usedJSHeapSize"
    return int(page.evaluate(f"{measure} + motiondeck._screen().heap_bytes"))


def browser() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        names = write_manifest(Path(folder), CLIPS)
        with Server(Path(folder, "many.yaml"), "--robot", DEMO_ROBOT, "--fps", 30) as server:
            chromium = playwright.chromium.launch(executable_path=which("chromium"), args=CHROMIUM)
            page = chromium.new_page(viewport={"width": 480, "height": 320})
            page.add_init_script(STOPWATCH)
            size = download_bytes(server.url) / 1e6
            yield Figure("The page, script and WASM, with gzip", size, "MB", {}, Target("most", 4))

            page.goto(f"{server.url}/#frame=0")
            page.wait_for_function("window.motiondeck?._screen().settled")
            work = "The slowest of five searches, from its request to its answer"
            yield Figure(work, search_ms(page) / 1e3, target=Target("most", 0.05))
            yield Figure("Repaints in 10 s, paused", idle_repaints(page), "", {}, Target("most", 0))

            visited = names[:: len(names) // (2 * CLIP_CHANGES)]
            warm = heaps_after(page, visited[1 : CLIP_CHANGES // 2])
            growth = heaps_after(page, visited[-CLIP_CHANGES:]) - warm
            work = f"Growth of the heaps over {CLIP_CHANGES} changes of clip"
            yield Figure(work, growth / 1024, "KiB", target=Target("most", MOST_GROWTH_KIB))
