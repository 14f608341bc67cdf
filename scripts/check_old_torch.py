"""What a CPU can show of an old PyTorch, for scripts/check-install. It runs on Python 3.8.

Tensors on a GPU reach the native half through DLPack, so this passes host tensors that way too.
"""

import re
import subprocess
import sys
import tempfile
from operator import attrgetter
from pathlib import Path

import numpy as np
import torch

import motiondeck
from motiondeck import _arrays, _native, _sampler_ranks
from motiondeck.compat.phc import MotionLibReal

ASSETS = Path(__file__).resolve().parents[1] / "assets"


def check_dlpack() -> None:
    mask = torch.tensor([True, True, False, False, True, False])[::2]
    for tensor in (mask, torch.arange(3), torch.rand(3, requires_grad=True)):
        framework = _arrays.framework_of(tensor)
        assert framework
        found = _native.copy_to_host("tensor", framework.to_dlpack(tensor, None))
        assert found.dtype == tensor.detach().numpy().dtype, f"{tensor.dtype} is {found.dtype}"
        assert found.tolist() == tensor.tolist()


def check_loop() -> None:
    with motiondeck.open(device="cpu", budget="16MiB") as deck:
        sampler = deck.sampler(3, weights="adaptive")
        before, times = sampler.reset(torch.arange(3))
        done = torch.tensor([False, False, True])
        sampler.report(torch.arange(3), times, done)
        times[done] = sampler.reset(done)[1]
        assert sampler.clips[:2].tolist() == before[:2].tolist()
        assert sampler.stats()["failures"] == 1
        state = sampler.sample(times)
        assert sampler.sample(times, out=state) is state
        expected = deck.pin().sample(sampler.clips.numpy(), times.numpy())
        np.testing.assert_array_equal(state["body_pos"].numpy(), expected["body_pos"])


def check_backend() -> None:
    with tempfile.TemporaryDirectory() as folder:
        address = (Path(folder) / "group").as_uri()
        torch.distributed.init_process_group("gloo", address, rank=0, world_size=1)
        assert _sampler_ranks._reduces_on_cpu(torch.distributed, None)
        torch.distributed.destroy_process_group()


def check_names() -> None:
    """The drop-in classes name nothing that this torch lacks, on the paths for a GPU either."""
    for file in (Path(motiondeck.__file__).parent / "compat").glob("*.py"):
        for name in set(re.findall(r"(?<![\w.`])torch\.([\w.]*\w)", file.read_text())):
            attrgetter(name)(torch)


def check_drop_in() -> None:
    rows = np.loadtxt(ASSETS / "clips/walk.csv", np.float32, delimiter=",")
    robot = ASSETS / "humanoid.xml"
    with tempfile.TemporaryDirectory() as folder:
        clip = Path(folder) / "walk.pkl"
        export = ["export", ASSETS / "clips/walk.csv", "--robot", robot, "--fps", 30]
        export += ["--format", "phc", "--out", clip]
        subprocess.run([sys.executable, "-m", "motiondeck", *map(str, export)], check=True)
        model = {"asset": {"assetFileName": str(robot)}, "extend_config": []}
        config = {"motion_file": str(clip), "device": "cpu", "robot": model, "step_dt": 1 / 50}
        library = MotionLibReal({**config, "fix_height": 0, "min_length": -1, "im_eval": False})
        library.load_motions([None], torch.zeros(1, 17), torch.zeros(1, 10))
        state = library.get_motion_state(torch.tensor([0]), torch.tensor([10 / 30]))
    np.testing.assert_allclose(state["dof_pos"][0].numpy(), rows[10, 7:], atol=1e-3)


if __name__ == "__main__":
    check_dlpack()
    check_loop()
    check_backend()
    check_names()
    check_drop_in()
    print(f"motiondeck works with torch {torch.__version__}")
