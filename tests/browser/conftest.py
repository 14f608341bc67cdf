from contextlib import ExitStack
from functools import cache

import pytest
from playwright.sync_api import sync_playwright

from support import datasets
from support.process import Server

pytest.register_assert_rewrite("viewer_page")

from viewer_page import Viewer, launch  # noqa: E402


@pytest.fixture(scope="session")
def demo():
    return datasets.demo()


@pytest.fixture(scope="session")
def url():
    """Of a server of the demo."""
    with Server() as server:
        yield server.url + "/"


@pytest.fixture(scope="session")
def chromium():
    """Gives the browser for `"webgl2"` or `"webgpu"`, started at first use."""
    with sync_playwright() as playwright, ExitStack() as browsers:
        yield cache(lambda graphics: browsers.enter_context(launch(playwright, graphics)))


@pytest.fixture
def view(chromium):
    """Opens the viewer at a URL, with `script` run first. Console errors fail the test."""
    viewers = []

    def view(url, graphics="webgl2", script="", **window):
        viewers.append(viewer := Viewer(chromium(graphics), **window))
        viewer.page.add_init_script(script)
        viewer.page.goto(url)
        return viewer

    yield view
    for viewer in viewers:
        viewer.page.close()
    assert [problem for viewer in viewers for problem in viewer.problems] == []
