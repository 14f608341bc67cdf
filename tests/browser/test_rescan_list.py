"""The clip list of a viewer that is open while files come and go."""

import shutil

from support import datasets
from support.process import eventually
from support.stores import rescan


def test_an_open_viewer_lists_what_a_rescan_found(view, serve, tmp_path):
    dataset = datasets.generated(tmp_path, [20, 30])
    server = serve(*dataset.arguments)
    viewer = view(f"{server.url}/#frame=3")
    viewer.wait(clip="clip0000", frame=3)
    eventually(lambda: viewer.listed() == dataset.names)
    shutil.move(dataset.files[1], tmp_path / "renamed.csv")
    rescan(server)
    eventually(lambda: viewer.listed() == ["clip0000", "renamed"])
    viewer.wait(clip="clip0000", frame=3)
