"""The baseline: a PyTorch motion library that gathers and blends full tables of every field.

It computes what PHC, ASAP and ProtoMotions do, with their frame rule and their slerp.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

import motiondeck

State = dict[str, Tensor]

BODY_FIELDS = ("body_pos", "body_rot", "body_vel", "body_ang_vel")
PHC_KEYS = {"body_pos": "rg_pos", "body_rot": "rb_rot"}
PHC_EXTENDED_KEYS = {"body_pos": "rg_pos_t", "body_rot": "rg_rot_t"}


class Tables:
    """Every frame of a deck, with the clips end to end.

    On a skeleton of `balls`, joints blend as rotations, and `dof_pos` is their logarithm.
    """

    def __init__(
        self,
        deck: motiondeck.Deck,
        device: str = "cpu",
        *,
        balls: bool = False,
        bodies: Sequence[str] | None = None,
    ) -> None:
        self.frames = torch.tensor(deck.num_frames, device=device).long()
        self.starts = self.frames.cumsum(0) - self.frames
        self.lengths = torch.tensor(deck.durations, dtype=torch.float32, device=device)
        self.dt = torch.tensor(1 / deck.fps, dtype=torch.float32, device=device)

        fields = [*BODY_FIELDS, "dof_vel", "local_rot" if balls else "dof_pos"]
        # NumPy asks for huge pages, as the cache does, and torch would not.
        tables = {
            name: np.empty((deck.num_frames.sum(), *values.shape[1:]), np.float32)
            for name, values in deck.read(0, fields=fields, bodies=bodies).items()
        }
        for clip, start in enumerate(self.starts.tolist()):
            for name, values in deck.read(clip, fields=fields, bodies=bodies).items():
                tables[name][start : start + len(values)] = values
        self.tables = {name: torch.from_numpy(table).to(device) for name, table in tables.items()}

    def locate(self, clips: Tensor, times: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The rows before and after each time, and the later one's share."""
        last, dt, starts = self.frames[clips] - 1, self.dt[clips], self.starts[clips]
        frame = ((times / self.lengths[clips]).clamp(0, 1) * last).long()
        share = ((times.clamp(min=0) - frame * dt) / dt).clamp(0, 1)
        return starts + frame, starts + torch.minimum(frame + 1, last), share

    def blend(self, early: Tensor, late: Tensor, share: Tensor, offset: Tensor | None) -> State:
        state = {}
        for name, table in self.tables.items():
            ends = table.index_select(0, early), table.index_select(0, late)
            mix = slerp if name.endswith("_rot") else torch.lerp
            state[name] = mix(*ends, share.view(-1, *[1] * (table.ndim - 1)))
        if offset is not None:
            state["body_pos"] += offset[:, None]
        if "local_rot" in state:
            state["dof_pos"] = logarithm(state.pop("local_rot")[:, 1:]).flatten(1)
        for name in BODY_FIELDS:
            state[name.replace("body", "root")] = state[name][:, 0].clone()
        return state

    def sample(self, clips: Tensor, times: Tensor) -> State:
        """The ten default fields."""
        return self.blend(*self.locate(clips, times), None)


class PhcTables(Tables):
    """Returns all that `get_motion_state` of PHC's robot library does, for a slot a clip.

    PHC keeps and blends the model's bodies twice, with and without the extended ones. This blends
    them once and copies, which is faster.
    """

    def __init__(
        self, deck: motiondeck.Deck, bodies: Sequence[str], in_model: int, limb_weights: Tensor
    ) -> None:
        device = limb_weights.device
        super().__init__(deck, str(device), bodies=bodies)
        self.in_model, self.limb_weights = in_model, limb_weights
        # Both are zeros for a robot, which has no SMPL pose or shape.
        self.motion_aa = torch.zeros(int(self.frames.sum()), 3 * in_model, device=device)
        self.motion_bodies = torch.zeros(len(deck), 17, device=device)

    def get_motion_state(self, slots: Tensor, times: Tensor, offset: Tensor) -> State:
        early, late, share = self.locate(slots, times)
        state = self.blend(early, late, share, offset)
        for name in BODY_FIELDS:
            values = state[PHC_EXTENDED_KEYS.get(name, f"{name}_t")] = state.pop(name)
            state[PHC_KEYS.get(name, name)] = values[:, : self.in_model].contiguous()
        state["motion_aa"] = self.motion_aa.index_select(0, early)
        state["motion_bodies"] = self.motion_bodies.index_select(0, slots)
        state["motion_limb_weights"] = self.limb_weights.index_select(0, slots)
        return state


def slerp(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    """The special cases choose the two weights, so the quaternions are passed over only twice."""
    signed = (first * second).sum(-1, keepdim=True)
    cosine = signed.abs().clamp(max=1)
    angle, sine = cosine.acos(), (1 - cosine * cosine).sqrt()
    is_tiny, is_still = sine < 1e-3, cosine >= 1
    before = torch.where(is_tiny, 0.5 + 0.5 * is_still, ((1 - share) * angle).sin() / sine)
    after = torch.where(is_tiny, 0.5 - 0.5 * is_still, (share * angle).sin() / sine)
    return torch.addcmul(first * before, second, after.copysign(signed))


def logarithm(rot: Tensor) -> Tensor:
    """The shortest rotation vectors of xyzw quaternions."""
    xyz, w = rot[..., :3], rot[..., 3:]
    sine = xyz.norm(dim=-1, keepdim=True).clamp(min=1e-12)
    return torch.mul(xyz, 2 * (sine / w).atan() / sine)


def eager_and_compiled(call: Callable[..., State]) -> dict[str, Callable[..., State]]:
    return {"eager": call, "compiled": torch.compile(call, fullgraph=True, dynamic=False)}


def assert_agree(ours: State, theirs: State, tolerance: float) -> None:
    """Field by field, with rotations compared up to their sign."""
    assert ours.keys() == theirs.keys(), f"the fields differ: {ours.keys() ^ theirs.keys()}"
    for name, values in ours.items():
        other = theirs[name]
        assert values.shape == other.shape, f"the shapes of {name} differ"
        if "_rot" in name:
            other = other * (values * other).sum(-1, keepdim=True).sign()
        error = float((values - other).abs().max())
        assert error <= tolerance, f"{name} is {error:.1e} away from the baseline's"
