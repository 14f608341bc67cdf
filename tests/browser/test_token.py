"""The viewer of a server that has a token."""

import re
from urllib.parse import quote

import pytest
from viewer_page import address, assert_right_pose

TOKEN = "s3cret+token&for%tests"


@pytest.fixture
def server(serve):
    return serve("--token", TOKEN)


def test_the_printed_link_is_enough_and_leaves_no_secret_behind(server, view, demo):
    link, secret = re.search(r"^viewer: (\S+=(\w+))$", server.stderr, re.MULTILINE).groups()
    shared = address(demo.names[3], 7)
    viewer = view(f"{link}&{shared[1:]}")
    assert_right_pose(viewer.wait(clip=demo.names[3], frame=7), demo)
    assert viewer.page.url == f"{server.url}/{shared}"
    assert viewer.page.evaluate("document.cookie") == ""

    requests = []
    viewer.page.on("request", requests.append)
    viewer.page.reload()
    viewer.wait(clip=demo.names[3], frame=7)
    assert requests
    for request in requests:
        assert secret not in request.url + request.headers.get("referer", "")


def test_a_missing_or_wrong_token_is_explained_and_can_be_put_right(server, view, demo):
    viewer = view(f"{server.url}/{address(demo.names[2], 5)}")
    viewer.wait_for_notice("needs its token")
    viewer.page.get_by_label("Token").fill("guess")
    viewer.press("Enter")
    viewer.wait_for_notice("token is wrong")

    viewer.go(f"{address(demo.names[2], 5)}&token={quote(TOKEN, safe='')}")
    assert_right_pose(viewer.wait(clip=demo.names[2], frame=5), demo)
    assert "token" not in viewer.page.url
    assert all(TOKEN not in cookie["value"] for cookie in viewer.page.context.cookies())
    viewer.problems[:] = [problem for problem in viewer.problems if "401" not in problem]
