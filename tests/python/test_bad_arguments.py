"""What `Pin.sample` refuses, and that each refusal says how to fix the call."""

import pickle

import numpy as np
import pytest
import torch

import motiondeck
from motiondeck import QueryError
from support.accuracy import assert_identical

CLIPS, TIMES = np.array([0, 1]), np.array([0.25, 0.5])


@pytest.fixture
def pin(deck):
    return deck.pin([0, 1])


BAD_CALLS = [
    ({"times": np.array([1, 2])}, r"`times` is int64; .* frame numbers as `frames=`"),
    ({"times": torch.tensor([1, 2]).int()}, "`times` is int32"),
    ({"times": TIMES.astype("f2")}, "`times` is float16; give float32 or float64"),
    ({"times": torch.tensor(TIMES).bfloat16()}, "`times` is bfloat16; give float32"),
    ({"times": TIMES.astype(">f8")}, "another byte order; give float32"),
    ({"times": TIMES * 1j}, "not of real numbers"),
    ({"times": ["0", "1"]}, "`times` holds values of type str32; give numbers"),
    ({"times": [[0.0], [0.0, 1.0]]}, "`times` (is not an array|holds values)"),
    ({"times": [0.0, np.nan]}, "NaN at index 1; it must be finite"),
    ({"times": np.zeros((2, 1, 1))}, r"\[2, 1, 1\]; give \[B\], or \[B, K\]"),
    ({"times": np.zeros(3)}, r"`clips` has the shape \[2\] and `times` has \[3\]"),
    ({"times": torch.zeros(2, device="meta")}, "cannot borrow `times`|no memory behind"),
    ({"times": torch.ones(2).to_sparse()}, "cannot borrow `times`.*give a dense array"),
    ({"times": None}, "either `times`, in seconds, or `frames=`"),
    ({"frames": [0, 1]}, "either `times`, in seconds, or `frames=`"),
    ({"times": None, "frames": TIMES}, "`frames` is float64; .* seconds as `times`"),
    ({"clips": None}, "give ids or names"),
    ({"clips": [0]}, r"give `clips` the shape \[2\]"),
    ({"clips": CLIPS[:, None]}, r"give `clips` the shape \[2\]"),
    ({"clips": CLIPS * 1.0}, "`clips` is float64; give int32 or int64"),
    ({"clips": CLIPS > 0}, "`clips` is bool"),
    ({"clips": [0, -1]}, "-1 at index 1"),
    ({"clips": [0, 2**32]}, "4294967296 at index 1"),
    ({"clips": [0, 2**70]}, "is not a clip"),
    ({"clips": [0, 999]}, "no clip 999; ids are below"),
    ({"clips": [0, 2]}, "not among the 2 pinned"),
    ({"clips": [0, "nameless"]}, "no clip named `nameless`"),
    ({"yaw": [0.0]}, r"give `yaw` the shape \[2\]"),
    ({"yaw": CLIPS}, "`yaw` is int64; give float32"),
    ({"offset": np.zeros((3, 2))}, r"give `offset` the shape \[2, 3\]"),
    ({"fields": ["root_position"]}, "no field `root_position`.*choose from root_pos"),
    ({"bodies": ["tail"]}, "`tail` is not one of the skeleton's bodies"),
    ({"dofs": [3]}, "`dofs` holds 3; give a list of names"),
    ({"quat": "zyxw"}, 'give "xyzw" or "wxyz"'),
    ({"vel_at": None}, 'give "link" or "com"'),
    ({"loop": "always"}, 'give True, False or "clip"'),
    ({"stream": 7}, "`stream` is for arrays on a GPU"),
    ({"out": [TIMES]}, "give a dict of arrays"),
]


def test_a_bad_call_says_what_is_wrong_and_harms_nothing(pin):
    before = pin.sample(CLIPS, TIMES)
    for change, message in BAD_CALLS:
        with pytest.raises(QueryError, match=message):
            pin.sample(**{"clips": CLIPS, "times": TIMES} | change)
    assert_identical(pin.sample(CLIPS, TIMES), before)


def test_a_bad_out_is_refused_before_anything_is_written(pin):
    def zeros(*shape):
        return np.zeros(shape, "f4")

    root_pos, offset = zeros(2, 3), zeros(2, 3)
    unaligned = np.frombuffer(bytearray(25), "f4", offset=1).reshape(2, 3)
    for others, message in [
        ({}, r"lacks `root_vel`; add a float32 array of the shape \[2, 3\]"),
        ({"root_vel": zeros(2, 3), "dof_pos": zeros(2, 3)}, "has .'dof_pos'., which .* stale"),
        ({"root_vel": zeros(3, 3)}, r"has the shape \[3, 3\]; give \[2, 3\]"),
        ({"root_vel": np.zeros((2, 3))}, "is float64; give float32"),
        ({"root_vel": zeros(3, 2).T}, "not contiguous"),
        ({"root_vel": torch.zeros(3).expand(2, 3)}, "not contiguous"),
        ({"root_vel": unaligned}, "aligned"),
        ({"root_vel": np.frombuffer(bytes(24), "f4").reshape(2, 3)}, "read-only"),
        ({"root_vel": torch.zeros(2, 3, requires_grad=True)}, "requires grad"),
        ({"root_vel": zeros(2, 3).tolist()}, "is a list; give a float32 array"),
        ({"root_vel": torch.from_numpy(root_pos)}, r"shares memory with `out\['root_pos'\]`"),
        ({"root_vel": offset}, "shares memory with `offset`"),
    ]:
        out = {"root_pos": root_pos, **others}
        with pytest.raises(QueryError, match=message):
            pin.sample(CLIPS, TIMES, fields=["root_pos", "root_vel"], offset=offset, out=out)
        assert not root_pos.any()


def test_a_released_pin_says_to_pin_again(pin):
    with pin:
        pin.sample(CLIPS, TIMES)
    pin.release()
    with pytest.raises(motiondeck.ReleasedError, match="pin the clips again"):
        pin.sample(CLIPS, TIMES)


@pytest.mark.parametrize("name", [name for name in motiondeck.__all__ if name.endswith("Error")])
def test_errors_share_a_base_and_cross_processes(name):
    error = pickle.loads(pickle.dumps(getattr(motiondeck, name)("why")))
    assert (type(error).__name__, str(error)) == (name, "why")
    assert isinstance(error, motiondeck.Error)
    assert isinstance(error, ValueError) == (name == "QueryError")
