"""A manifest's weights and order reach attached decks, though no clip's content changes."""

import json

import pytest

from support import ramps


@pytest.mark.parametrize("variant", [False, True], ids=["own", "variant"])
def test_a_refresh_takes_up_new_weights_and_order(serve, socket, attach, tmp_path, variant):
    ramps.write(tmp_path / "clips", [1, 1])
    manifest = tmp_path / "list.yaml"

    def write(weights):
        motions = [{"file": f"clips/{ramps.name(n)}.pkl", "weight": w} for n, w in weights.items()]
        manifest.write_text(json.dumps({"version": 1, "motions": motions}))

    def connect():
        return attach().variant(layout="bodies") if variant else attach()

    write({0: 1, 1: 1})
    stated = ["--source-quat", "xyzw", "--source-joint-order", "mjcf"]
    serve(manifest, "--robot", ramps.DEMO_ROBOT, *stated, "--socket", socket)
    deck, bystander = connect(), connect()
    sampler = deck.sampler(100, "manifest", lookahead=0)
    write({1: 2, 0: 0})
    deck.refresh()
    sampler.refresh()
    for each in (deck, connect()):
        assert (each.weights.tolist(), each.source_order.tolist()) == ([0, 2], [1, 0])
    assert set(sampler.reset()[0]) == {1}
    assert bystander.weights.tolist() == [1, 1]
