"""`Pin.sample` with host arrays, against the float64 reference, on both back ends."""

import numpy as np
import pytest
import torch

from support import reference
from support.accuracy import assert_identical, assert_matches, rows

CLIPS, TIMES = np.array([0, 2, 1, 2]), np.array([0.0, 0.25, 0.5, 1.125])


@pytest.fixture
def pin(deck):
    return deck.pin()


class Foreign:
    """An array of a library that we know by DLPack and its namespace alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return Foreign

    @staticmethod
    def from_dlpack(array):
        return Foreign(np.from_dlpack(array))


def test_every_option_matches_the_reference(pin, demo):
    random = np.random.default_rng(0)
    clips, times = random.integers(len(demo.names), size=20), random.uniform(-1, 9, (20, 3))
    moved = {"yaw": random.uniform(-3, 3, 20), "offset": random.uniform(-2, 2, (20, 3))}
    options = {"loop": True, "vel_at": "com", **moved}
    got = pin.sample(clips, times, fields=reference.ALL_FIELDS, **options)
    expected = reference.sample(demo.motions, clips, times, **options)
    assert_matches(got, expected, reference.ALL_FIELDS)


def test_frames_stand_in_for_times(pin, demo):
    frames = np.int32([0, 7, 10_000, -3])
    expected = reference.sample(demo.motions, CLIPS, frames=frames)
    assert_matches(pin.sample(CLIPS, frames=frames), expected)


def test_names_select_and_order(pin, deck):
    whole = pin.sample(CLIPS, TIMES)
    bodies, dofs = (deck.body_names[3], deck.body_names[0]), deck.dof_names[2]
    got = pin.sample(
        CLIPS, TIMES, fields=["body_rot", "dof_pos"], bodies=bodies, dofs=dofs, quat="wxyz"
    )
    body_rot = np.roll(whole["body_rot"][:, [3, 0]], 1, axis=-1)
    assert_identical(got, {"body_rot": body_rot, "dof_pos": whole["dof_pos"][:, [2]]})
    assert list(pin.sample(CLIPS, TIMES, fields="root_pos")) == ["root_pos"]


def test_any_spelling_of_the_inputs_gives_the_same(pin, deck):
    expected, names = pin.sample(CLIPS, TIMES), [deck.names[clip] for clip in CLIPS]
    packed = np.zeros(4, [("flag", "u1"), ("clip", "i8"), ("time", "f8")])
    packed["clip"], packed["time"] = CLIPS, TIMES
    for clips in (
        *(CLIPS.astype(dtype) for dtype in ("i1", "i2", "i4", "u1", "u2", "u4", "u8")),
        *(CLIPS.tolist(), tuple(CLIPS), names, np.array(names), [0, names[1], 1, 2]),
        *(CLIPS[::-1].copy()[::-1], np.repeat(CLIPS, 3)[::3], packed["clip"]),
        *(torch.tensor(CLIPS), Foreign(CLIPS)),
    ):
        assert_identical(pin.sample(clips, TIMES), expected)
    for times in (TIMES.astype("f4"), np.stack([TIMES, TIMES], 1)[:, 1], packed["time"]):
        assert_identical(pin.sample(CLIPS, times), expected)
    assert_identical(pin.sample(CLIPS, TIMES.tolist()), expected)
    steps = np.stack([TIMES, TIMES + 0.5])
    assert_identical(pin.sample(CLIPS, steps.T), pin.sample(CLIPS, steps.T.copy()))


def test_one_value_stands_for_every_row(pin, deck):
    full = {"yaw": np.full(4, 2.0), "offset": np.tile([1.0, 2, 3], (4, 1))}
    assert_identical(
        pin.sample(deck.names[1], TIMES, yaw=2, offset=[1, 2, 3]),
        pin.sample(np.full(4, 1), TIMES, **full),
    )
    at_one_second = pin.sample(CLIPS, np.ones(4))
    for times in (1, 1.0, np.float32(1), [1, 1, 1, 1], np.broadcast_to(1.0, 4)):
        assert_identical(pin.sample(CLIPS, times), at_one_second)
    assert_identical(pin.sample(2, 1.0), rows(at_one_second, 1))


@pytest.mark.parametrize("times", [[], np.empty(0), np.empty((0, 5)), torch.tensor([])])
def test_an_empty_batch_has_the_usual_shapes(pin, deck, times):
    state = pin.sample([], times, yaw=[], offset=[])
    assert state["body_rot"].shape == (*np.shape(times), len(deck.body_names), 4)
    assert pin.sample([], times, out=state) is state


def test_results_are_of_the_kind_of_times(pin):
    expected = pin.sample(CLIPS, TIMES)
    assert {type(array) for array in pin.sample(torch.tensor(CLIPS), TIMES).values()} == {
        np.ndarray
    }
    with_grad = torch.tensor(TIMES, requires_grad=True) * 1
    for clips, times in [(CLIPS, with_grad), (torch.tensor(CLIPS), TIMES.tolist())]:
        state = pin.sample(clips, times)
        assert_identical({name: tensor.numpy() for name, tensor in state.items()}, expected)
    state = pin.sample(CLIPS, Foreign(TIMES))
    assert_identical({name: foreign.array for name, foreign in state.items()}, expected)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_out_is_filled_in_place(pin, kind):
    expected = pin.sample(CLIPS, TIMES)
    room = {name: np.zeros((6, *array.shape[1:]), "f4") for name, array in expected.items()}
    out = {name: kind(array[1:5]) for name, array in room.items()}
    assert pin.sample(CLIPS, kind(TIMES), out=out) is out
    assert_identical(rows(room, slice(1, 5)), expected)
    assert not any(array[[0, 5]].any() for array in room.values())


def test_a_large_result_is_reused_only_once_nothing_sees_it(pin):
    def sample(time):
        return pin.sample(np.zeros(1024, int), time, fields="body_rot")["body_rot"]

    first = sample(0.0)
    address, kept, expected = first.ctypes.data, torch.from_numpy(first[5:]), first[5:].copy()
    del first
    second = sample(1.0)
    assert second.ctypes.data != address
    np.testing.assert_array_equal(kept, expected)
    del kept
    assert sample(0.5).ctypes.data == address


def test_results_are_the_callers_own(pin):
    state = pin.sample(CLIPS, TIMES)
    expected = {name: array.copy() for name, array in state.items()}
    for array in state.values():
        array[...] = np.nan
    assert_identical(pin.sample(CLIPS, TIMES), expected)


def test_slots_number_their_clips_by_position(pin, deck):
    slots = deck.slots([2, 0, 2, 1])
    assert_identical(slots.sample([1, 0, 3, 2], TIMES), pin.sample(CLIPS, TIMES))
