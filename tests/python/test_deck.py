"""Opening a deck, and everything that it offers besides sampling."""

import gc
import json
import pickle
import shutil
import warnings

import httpx
import numpy as np
import pytest
import torch
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import motiondeck
from motiondeck import BudgetError, FormatError, QueryError, ReleasedError
from support import datasets
from support.accuracy import assert_identical, assert_matches
from support.datasets import DEMO_ROBOT, ODD_ROBOT
from support.process import eventually, refused

CSV = {"fps": 30, "source_quat": "xyzw", "source_joint_order": "mjcf", "device": "cpu"}


def held(deck):
    return deck.stats()["caches"][0]["held_clips"]


def poses(motion):
    return motion.root_pos, motion.root_rot.as_quat(), motion.dof_pos


def test_no_source_opens_the_demo(demo):
    with motiondeck.open(device=torch.device("cpu"), budget=1 << 20) as deck:
        assert (len(deck), deck.names) == (len(demo.names), demo.names)
        assert (deck.body_names, deck.dof_names) == (demo.robot.body_names, demo.robot.dof_names)
        assert deck.skeleton().parents == demo.robot.parents
        assert deck.num_frames.tolist() == [motion.frames for motion in demo.motions]
        assert deck.durations.tolist() == [motion.duration for motion in demo.motions]
        assert set(deck.fps) == {30} and set(deck.weights) == {1} and not deck.loops.any()
        assert deck.stats()["caches"][0]["budget_bytes"] == 1 << 20
        assert repr(deck) == f"<motiondeck.Deck of {len(demo.names)} clips on cpu>"
        assert repr(deck.pin([1, 1, 0])) == "<motiondeck.Pin of 2 clips on cpu>"


def test_lists_by_id_are_made_once_and_cannot_be_changed(open_deck, demo):
    deck = open_deck(demo)
    assert deck.names is deck.names and deck.durations is deck.durations
    with pytest.raises(ValueError, match="read-only"):
        deck.weights[0] = 2
    with pytest.raises(TypeError, match="change a copy"):
        deck.names.reverse()
    assert type(pickle.loads(pickle.dumps(deck.names))) is list


def test_a_manifest_gives_order_and_weights(tmp_path, demo):
    entries = [{"file": str(demo.files[at]), "name": name} for at, name in enumerate("cab")]
    entries[0]["weight"] = 3
    (tmp_path / "set.yaml").write_text(json.dumps({"version": 1, "motions": entries}))
    deck = motiondeck.open(tmp_path / "set.yaml", robot=DEMO_ROBOT, **CSV)
    assert deck.source_order.tolist() == deck.ids(["c", "a", "b"]).tolist() == [2, 0, 1]
    assert deck.weights.tolist() == [1, 1, 3]


def test_several_sources_and_robots(tmp_path, demo):
    odd = datasets.generated(tmp_path, [9], ODD_ROBOT)
    robots = [DEMO_ROBOT, str(ODD_ROBOT)]
    deck = motiondeck.open([demo.files[0], tmp_path], robot=robots, **CSV)
    assert motiondeck.open(demo.files[0], tmp_path, robot=robots, **CSV).hash == deck.hash
    assert deck.skeleton("clip0000").dof_names == odd.robot.dof_names
    assert deck.skeleton(demo.names[0]).dof_names == demo.robot.dof_names
    with pytest.raises(QueryError, match=r"2 skeletons; .*deck.skeleton\(clip\)"):
        _ = deck.body_names
    assert_matches(deck.pin().sample("clip0000", [0.1]), odd.motions[0].sample([0.1]))


def test_extra_bodies_are_spelled_our_way_or_phcs(open_deck, demo):
    root = demo.robot.body_names[0]
    ours = {"name": "tail", "parent": root, "pos": [0, 0, 1], "rot": [1, 0, 0, 0]}
    phcs = {"joint_name": "tail", "parent_name": root, "pos": [0, 0, 1], "rot": [0, 1, 0, 0]}
    deck = open_deck(demo, extra_bodies=[ours])
    assert open_deck(demo, extra_bodies=[phcs]).hash == deck.hash
    motion = demo.motions[0]
    expected = motion.root_pos + motion.root_rot.apply([0, 0, 1])
    np.testing.assert_allclose(deck.read(0, bodies="tail")["body_pos"][:, 0], expected, atol=1e-4)


def test_messages_name_keywords_and_not_flags(demo, tmp_path):
    with pytest.raises(FormatError, match="pass it with fps=, as in fps=30"):
        motiondeck.open(demo.files[0], robot=DEMO_ROBOT, device="cpu")
    with pytest.raises(FormatError, match="/a--fps"):
        motiondeck.open(tmp_path / "a--fps", device="cpu")
    with pytest.raises(FormatError, match="/take --fps 30"):
        motiondeck.open(tmp_path / "take --fps 30", device="cpu")
    rows = np.loadtxt(demo.folder / "walk.csv", delimiter=",")
    wxyz = datasets.write_csv(tmp_path / "wxyz.csv", rows[:, [0, 1, 2, 6, 3, 4, 5, *range(7, 34)]])
    with pytest.warns(UserWarning, match='source_quat="wxyz"') as caught:
        motiondeck.open(wxyz, robot=DEMO_ROBOT, fps=30, device="cpu")
    assert {warning.filename for warning in caught} == {__file__}
    with pytest.raises(motiondeck.Error, match='or use device="cpu"'):
        motiondeck.open(device="cuda:9999")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "flat"}, 'give "joints" or "bodies"'),
        ({"budget": "plenty"}, 'such as "512MiB"'),
        ({"budget": -1}, "give bytes"),
        ({"device": "tpu"}, "use auto, cpu or cuda:N"),
        ({"robot": 3}, "give a path"),
        ({"robot": DEMO_ROBOT}, "there is no source"),
        ({"extra_bodies": [{"name": "tail"}]}, "give a dict of `name`, `parent`, `pos`"),
    ],
)
def test_a_bad_option_is_a_query_error(options, message):
    with pytest.raises(QueryError, match=message):
        motiondeck.open(**options)


def test_read_gives_every_frame(deck, demo):
    assert_matches(
        deck.read(demo.names[1]), demo.motions[1].sample(frames=range(deck.num_frames[1]))
    )
    assert held(deck) == 0


def test_a_pin_holds_until_released_or_collected(deck, demo):
    first, second = deck.pin(demo.names[0]), deck.pin(torch.tensor([1, 2]))
    deck.trim()
    assert held(deck) == 3
    first.release()
    assert held(deck) == 2
    del second
    deck.trim()
    assert deck.stats()["caches"][0]["allocated_bytes"] == 0
    for clips in ([0.5], [True], [-1], ["nameless"], np.array([len(deck)])):
        with pytest.raises(QueryError):
            deck.pin(clips)


def test_a_pin_beyond_the_budget_is_refused(open_deck, demo):
    with pytest.raises(BudgetError, match="pin fewer clips or raise the budget"):
        open_deck(demo, budget="16KiB").pin()


def test_clips_are_added_and_removed_around_pins(deck, demo):
    motion, count, before, old_pin = demo.motions[1], len(deck), deck.hash, deck.pin()
    steps = np.arange(motion.frames)
    channels = {"touch": steps == 1, "phase": steps, "step": (steps[:, None], "hold")}
    added = deck.add("made", 30, *map(torch.tensor, poses(motion)), channels=channels)
    assert (added, len(deck), deck.names[added]) == (count, count + 1, "made")
    assert deck.hash != before and deck.durations[added] == motion.duration
    with pytest.raises(QueryError, match="no clip"):
        old_pin.sample([added], [0.0])

    pin = deck.pin("made")
    deck.remove("made")
    assert_matches(pin.sample(["made"], [0.4]), motion.sample([0.4]))
    expected = {"touch": np.float32([1]), "phase": np.float32([1.5]), "step": np.float32([[1]])}
    assert_identical(pin.sample(added, [0.05], fields=channels), expected)
    assert len(deck) == count and added not in deck.source_order
    assert deck.add("made", 30, *poses(motion)) == added + 1


def test_a_bad_clip_is_not_added(open_deck, demo):
    deck, (pos, rot, dof) = open_deck(demo), poses(demo.motions[0])
    for arguments, message in [
        (("new", 30, pos[:, :2], rot, dof), r"`root_pos` has the shape .* give \[T, 3\]"),
        (("new", 30, pos, rot[1:], dof), "a row for every frame"),
        (("new", 30, pos, rot, dof[:, 1:]), "dof"),
        (("new", 30, pos * np.nan, rot, dof), "finite|NaN"),
        (("new", 0, pos, rot, dof), "rate|fps"),
        (("new", 30, pos, rot, dof, {"short": [1.0]}), "short"),
        (("new", 30, pos, rot, dof, {"odd": (pos, "cubic")}), 'give "linear"'),
        ((demo.names[0], 30, pos, rot, dof), demo.names[0]),
    ]:
        with pytest.raises(QueryError, match=message):
            deck.add(*arguments)
    assert deck.names == demo.names


def test_refresh_appends_new_files_and_warns_of_bad_ones(tmp_path, demo):
    shutil.copy(demo.files[0], tmp_path / "b.csv")
    deck = motiondeck.open(tmp_path, robot=DEMO_ROBOT, **CSV)
    shutil.copy(demo.files[1], tmp_path / "a.csv")
    (tmp_path / "broken.csv").write_text("1,2,3")
    assert deck.names == ["b"]
    with pytest.warns(UserWarning, match="broken"):
        deck.refresh()
    assert deck.names == ["b", "a"]
    with warnings.catch_warnings(action="error"):
        deck.refresh()


def test_closing_a_server_ends_its_open_connections_and_leases(open_deck, demo):
    deck = open_deck(demo)
    server = deck.serve(port=0)
    socket = connect(server.url.replace("http", "ws") + "/ui/socket", proxy=None)
    with httpx.Client(base_url=server.url, trust_env=False) as kept_alive, socket:
        assert kept_alive.post("/v1/leases", json={"clips": [0]}).status_code == 201
        server.close()
        eventually(lambda: deck.stats()["holders"] == [])
        with pytest.raises(ConnectionClosed):
            [socket.recv() for _ in range(20)]


def test_only_the_trainer_refreshes_the_deck_that_it_serves(deck):
    with deck.serve(port=0) as server:
        assert "deck.refresh()" in refused(httpx.post(f"{server.url}/v1/rescan"), 403, "forbidden")


def test_a_server_shares_the_cache_until_the_deck_closes(deck, demo):
    url, pin = deck.serve(port=0).url, deck.pin([0])
    gc.collect(0)
    assert httpx.get(f"{url}/v1/dataset").json()["hash"] == deck.hash
    assert httpx.get(f"{url}/v1/clips/0").json()["pins"] == 1
    deck.log_rollout(demo.names[0], 0.0, 0.02, *poses(demo.motions[0]))
    with pytest.raises(QueryError, match="`dt`"):
        deck.log_rollout(0, 0.0, 0.0, *poses(demo.motions[0]))

    deck.close()
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{url}/v1/health")
    for use in (deck.pin, deck.stats, lambda: pin.sample(0, 0.0)):
        with pytest.raises(ReleasedError):
            use()
    assert "closed" in repr(deck) and "released" in repr(pin)


def test_what_cannot_cross_processes_says_what_can(open_deck, demo):
    deck = open_deck(demo)
    with pytest.raises(TypeError, match=r"motiondeck\.connect"):
        pickle.dumps(deck)
    with pytest.raises(TypeError, match="pin the clips again"):
        pickle.dumps(deck.pin())


def test_a_variant_follows_what_was_added_and_removed(open_deck, demo):
    deck = open_deck(demo)
    deck.remove(demo.names[0])
    deck.remove(demo.names[1])
    deck.add(demo.names[1], 30, *poses(demo.motions[5]))
    variant = deck.variant(layout="bodies")
    assert [variant.names[clip] for clip in variant.source_order] == [
        *demo.names[2:],
        demo.names[1],
    ]
    expected = demo.motions[5].sample(frames=np.arange(demo.motions[5].frames))
    assert_matches(variant.read(demo.names[1], fields=["body_pos"]), expected, ["body_pos"])
    deck.close()
    with pytest.raises(ReleasedError):
        variant.pin()
