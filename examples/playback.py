"""Plays reference motion into MuJoCo on one thread, while a trainer reloads on another.

The trainer does what PHC's does: it redraws its clips, evaluates with a second library, and frees
that one's memory. The player reads both libraries with no lock, and checks every pose.
"""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from threading import Event

import mujoco
import numpy as np
import torch
from robot import command_line, load_model, open_deck, to_qpos

from motiondeck.compat.phc import FixHeightMode, MotionLibReal

SLOTS = 8
TOLERANCE = 1e-4


def play(model: mujoco.MjModel, libraries: list[MotionLibReal], stop: Event) -> list[float]:
    """For each pose, how far MuJoCo puts any body from where the library says that it is."""
    data, errors = mujoco.MjData(model), []
    for frame, library in enumerate(cycle(libraries)):
        state = library.get_motion_state(torch.tensor([0]), torch.tensor([frame / 50 % 3]))
        pose = {name: values[0].numpy() for name, values in state.items()}
        data.qpos = to_qpos(model, pose["root_pos"], np.roll(pose["root_rot"], 1), pose["dof_pos"])
        mujoco.mj_kinematics(model, data)  # A window would draw `data` here.
        errors.append(float(np.abs(data.xpos[1:] - pose["rg_pos"]).max()))
        if stop.is_set():
            break
    return errors


def reload(library: MotionLibReal) -> None:
    library.load_motions([None] * SLOTS, torch.zeros(SLOTS, 17), torch.zeros(SLOTS, 10))


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--reloads", type=int, default=200)
    options = parser.parse_args()

    with open_deck(options) as deck:
        config = {"device": "cpu", "fix_height": FixHeightMode.no_fix}
        libraries = [MotionLibReal(config, deck=deck, layout="joints") for _ in range(2)]
        training, evaluation = libraries
        for library in libraries:
            reload(library)

        model, stop = load_model(options.robot, deck.skeleton()), Event()
        with ThreadPoolExecutor() as threads:
            player = threads.submit(play, model, libraries, stop)
            try:
                for _ in range(options.reloads):
                    reload(training)
                    reload(evaluation)
                    evaluation.clear_cache()
            finally:
                stop.set()
        errors = player.result()

    worst = np.max(errors)
    print(f"played {len(errors)} poses during {options.reloads} reloads, within {worst:.1e} m")
    if not worst < TOLERANCE:
        sys.exit(f"a body was over {TOLERANCE} m from where MuJoCo puts it")


if __name__ == "__main__":
    main()
