"""Finding clips: the list, its search, orders and filters, and its manifest."""

import numpy as np
import pytest
from viewer_page import ROOMY, address, assert_right_pose

from support import datasets, faults
from support.process import eventually

AWKWARD = ["<b>día & 'noche'", 'a: [1, "2"] #x', "null", "{{7*7}} Ünï"]


def lists(viewer, *names):
    eventually(lambda: viewer.listed() == list(names))


def test_a_click_in_the_list_plays_that_clip(view, url, demo):
    viewer = view(url)
    viewer.wait("state.frame > 5")
    viewer.click(demo.names[3])
    assert_right_pose(viewer.wait(clip=demo.names[3], playing=True), demo)
    viewer.press("Space")
    viewer.wait(clip=demo.names[3], playing=False)


def test_a_long_list_scrolls_and_searches(view, serve, tmp_path):
    dataset = datasets.generated(tmp_path, [2] * 1200)
    viewer = view(f"{serve(*dataset.arguments).url}/{address('clip1150', 0)}")
    viewer.wait()
    eventually(lambda: "clip1150" in viewer.listed())
    viewer.page.mouse.move(40, 300)
    viewer.page.mouse.wheel(0, -50_000)
    eventually(lambda: viewer.listed()[:2] == ["clip0000", "clip0001"])

    viewer.press("/")
    viewer.repaint()
    viewer.page.keyboard.type("P077")
    eventually(lambda: viewer.listed()[:2] == ["clip0770", "clip0771"])
    viewer.click("clip0774")
    assert_right_pose(viewer.wait(clip="clip0774"), dataset)
    viewer.press("Space")
    viewer.wait(clip="clip0774", playing=False)


def test_it_sorts_and_filters_by_length_and_residency(view, serve, tmp_path):
    dataset = datasets.generated(tmp_path, [61, 31, 121, 91])
    server, (a, b, c, d) = serve(*dataset.arguments), dataset.names
    viewer = view(f"{server.url}/#frame=0", size=ROOMY)
    viewer.settle()
    server.lease([3])
    for order, expected in [
        ("Longest", [c, d, a, b]),
        ("Reversed", [b, a, d, c]),
        ("In the cache", [a, d, b, c]),
    ]:
        viewer.click("Sort")
        viewer.click(order)
        lists(viewer, *expected)

    def filter_by(choose):
        viewer.click("Filter")
        choose()
        viewer.click("Filter")

    filter_by(lambda: viewer.click("Not resident"))
    lists(viewer, b, c)
    filter_by(lambda: viewer.enter("field for At least", "2.5"))
    lists(viewer, c)
    viewer.click("Filter")
    viewer.click("Clear filters")
    lists(viewer, a, d, b, c)


@pytest.fixture
def awkward(tmp_path, demo):
    """Clean clips with awkward names, and a sunken one."""
    rows = faults.rows_of(demo, "walk")
    for shift, name in enumerate(AWKWARD):
        datasets.write_csv(tmp_path / "clips" / f"{name}.csv", rows[shift:])
    datasets.write_csv(tmp_path / "clips/sunken.csv", faults.moved(rows, slice(None), z=-0.2))
    return datasets.csv_folder(tmp_path / "clips")


def test_the_clean_clips_are_exported_with_their_names_as_text(view, serve, awkward, tmp_path):
    viewer = view(f"{serve(*awkward.arguments).url}/#frame=0", size=ROOMY)
    viewer.settle()
    lists(viewer, *awkward.names)
    for quality, expected in [("penetration", ["sunken"]), ("Clean", sorted(AWKWARD))]:
        viewer.click("Filter")
        viewer.click(quality)
        viewer.click("Filter")
        lists(viewer, *expected)
    assert viewer.page.locator("b").count() == 0

    viewer.download("Export").save_as(tmp_path / "selection.yaml")
    server = serve(tmp_path / "selection.yaml")
    assert [clip["name"] for clip in server.clips()] == sorted(AWKWARD)
    for clip in server.clips():
        expected = awkward.motions[awkward.names.index(clip["name"])].sample(frames=[7])
        found = server.frames(clip["id"], start=7, count=1)
        assert np.abs(found["body_pos"] - expected["body_pos"]).max() < 1e-4
