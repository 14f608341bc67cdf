"""The reference side of a step of mjlab's G1 task: its own command and terms, and the plug-in's.

No physics runs. The robot is mjlab's real `EntityData`, over arrays like MuJoCo's that hold poses
from the clips. So mjlab's Python files are enough, and the row runs on a machine without Warp.
"""

import shutil
import sys
from collections.abc import Iterator
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
from torch import Tensor

import motiondeck
from benchmarks import clips
from benchmarks.figure import Figure, Skipped, Target
from benchmarks.sampling import BUDGET, need_gpu, wait_for
from benchmarks.timing import race
from support import torchscript
from support.settings import MJLAB_ENV, real_data

CLIPS = 2000
NUM_ENVS = 4096
# What mjlab imports for physics, training and viewing. Nothing that is timed calls these.
UNUSED = """imageio_ffmpeg mediapy mjviser mujoco mujoco_warp onnx prettytable requests rsl_rl
    tensordict tqdm trimesh tyro viser wandb warp yaml""".split()  # noqa: SIM905
# The names in them that have to be real classes.
CLASSES = ["OnPolicyRunner", "VecEnv", "ViserMujocoScene", "array"]


class Unused(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.split(".")[0] in UNUSED else None

    def exec_module(self, module: ModuleType) -> None:
        classes = {name: type(name, (SimpleNamespace,), {}) for name in CLASSES}
        mock = MagicMock(__version__="", **classes)
        vars(module)["__getattr__"] = partial(getattr, mock)


def import_mjlab() -> None:
    sys.path += map(str, MJLAB_ENV.glob("lib/python*/site-packages"))
    if find_spec("mjlab") is None:
        raise Skipped("there is no mjlab: scripts/test installs it")
    sys.meta_path.insert(0, Unused())
    torchscript.restore()


def make_robot(deck: motiondeck.Deck, device: str) -> tuple[Any, Any]:
    """MuJoCo's arrays, with a robot in each world at some frame of clip 0, and mjlab's view."""
    from mjlab.entity import EntityData

    frames = deck.read(0, quat="wxyz")
    rows = np.random.default_rng(0).integers(deck.num_frames[0], size=NUM_ENVS)
    state = {name: torch.tensor(values[rows], device=device) for name, values in frames.items()}
    # MuJoCo's first bodies are the world and the terrain, and its first joint is the free one.
    bodies = {name: torch.cat([it[:, :2], it], 1) for name, it in state.items() if it.ndim == 3}
    data = SimpleNamespace(
        xpos=bodies["body_pos"],
        xquat=bodies["body_rot"],
        cvel=torch.cat([bodies["body_ang_vel"], bodies["body_vel"]], -1),
        subtree_com=bodies["body_pos"].clone(),
        qpos=torch.cat([state["root_pos"], state["root_rot"], state["dof_pos"]], 1),
        qvel=torch.cat([state["root_vel"], state["root_ang_vel"], state["dof_vel"]], 1),
    )
    arange = partial(torch.arange, dtype=torch.int, device=device)
    indexing = SimpleNamespace(
        root_body_id=2,
        body_ids=2 + arange(len(deck.body_names)),
        joint_q_adr=7 + arange(len(deck.dof_names)),
        joint_v_adr=6 + arange(len(deck.dof_names)),
    )
    view = object.__new__(EntityData)
    gravity = torch.tensor([0.0, 0, -1], device=device).repeat(NUM_ENVS, 1)
    vars(view).update(data=data, indexing=indexing, gravity_vec_w=gravity)
    robot = SimpleNamespace(
        data=view,
        indexing=indexing,
        body_names=deck.body_names,
        joint_names=deck.dof_names,
        find_bodies=lambda names, **_: (list(map(deck.body_names.index, names)), names),
    )
    return data, robot


class Scene(dict[str, Any]):
    env_origins: Tensor


class Task:
    """A task's command, and those of its terms that read the command."""

    def __init__(self, cfg: Any, deck: motiondeck.Deck, device: str) -> None:
        data, robot = make_robot(deck, device)
        model = SimpleNamespace(
            spec=SimpleNamespace(modelfiledir="", meshdir=""),
            write_xml=partial(shutil.copy, real_data(clips.G1)),
        )
        cfg.scene.entities["robot"] = SimpleNamespace(build=lambda: model)
        self.cfg = cfg
        self.device = device
        self.num_envs = NUM_ENVS
        self.step_dt = 1 / clips.G1_FPS
        self.common_step_counter = 0
        self.sim = SimpleNamespace(data=data)
        self.scene = Scene(robot=robot)
        self.scene.env_origins = torch.zeros(NUM_ENVS, 3, device=device)
        self.command = cfg.commands["motion"].build(self)
        self.command.time_left.fill_(1e9)
        self.command_manager = SimpleNamespace(
            get_term=lambda _: self.command, get_command=lambda _: self.command.command
        )
        self.before = self.bound(cfg.terminations, cfg.rewards)
        self.after = self.bound(*(group.terms for group in cfg.observations.values()))
        assert (len(self.before), len(self.after)) == (3 + 6, 3 + 5)

    def bound(self, *groups: Any) -> list[Any]:
        terms = [term for group in groups for term in group.values()]
        return [partial(it.func, self, **it.params) for it in terms if "command_name" in it.params]

    def step(self, frames: Tensor) -> list[Tensor]:
        """In mjlab's order. No clip ends, since `frames` are before their last."""
        self.command.time_steps.copy_(frames)
        self.common_step_counter += 1
        results = [term() for term in self.before]
        self.command.compute(self.step_dt)
        return results + [term() for term in self.after]


def write_npz(deck: motiondeck.Deck, path: Path) -> None:
    clip = deck.read(0, quat="wxyz")
    np.savez(
        path,
        joint_pos=clip["dof_pos"],
        joint_vel=clip["dof_vel"],
        body_pos_w=clip["body_pos"],
        body_quat_w=clip["body_rot"],
        body_lin_vel_w=clip["body_vel"],
        body_ang_vel_w=clip["body_ang_vel"],
    )


def assert_agree(ours: Task, theirs: Task, frames: Tensor) -> None:
    """Ours starts with every environment on clip 0, which is the one that mjlab has."""
    for task in (ours, theirs):
        task.step(frames)
    found, expected = (task.step(frames + 1) for task in (ours, theirs))
    for mine, original in zip(found, expected, strict=True):
        torch.testing.assert_close(mine, original, atol=1e-4, rtol=0)


def contest(work: str, device: str, target: Target | None) -> Figure:
    import_mjlab()
    from mjlab.tasks.registry import load_env_cfg

    from motiondeck.mjlab import convert

    source = clips.g1_deck_file(CLIPS)
    deck = motiondeck.open(source, device="cpu")
    cfg = load_env_cfg("Mjlab-Tracking-Flat-Unitree-G1")
    cfg.commands["motion"].motion_file = clips.kept("g1-first.npz", partial(write_npz, deck))
    ours = Task(convert(cfg, motion_file=str(source), budget=BUDGET), deck, device)
    theirs = Task(cfg, deck, device)

    def frames_below(counts: Tensor | int) -> Tensor:
        return (torch.rand(NUM_ENVS, device=device) * (counts - 3)).long()

    assert_agree(ours, theirs, frames_below(int(deck.num_frames[0])))
    drawn = ours.command.sampler.reset(torch.arange(NUM_ENVS, device=device))[0]
    counts = torch.tensor(deck.num_frames, device=device)[drawn]
    ours.command._frame_counts[:] = counts
    taken = race(
        {"ours": lambda mine, _: ours.step(mine), "mjlab's terms": lambda _, it: theirs.step(it)},
        lambda: (frames_below(counts), frames_below(int(deck.num_frames[0]))),
        calls=5 if device == "cpu" else 50,
        wait=partial(wait_for, device),
    )
    return Figure(work, taken.pop("ours"), baselines=taken, target=target)


def step() -> Iterator[Figure]:
    yield contest("The reference side of a step in mjlab", "cpu", Target("faster", 20))


def gpu_step() -> Iterator[Figure]:
    yield contest("The reference side of a step in mjlab", need_gpu(), None)
