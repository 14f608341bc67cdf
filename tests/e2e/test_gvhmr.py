"""GVHMR's results, made from a real AMASS clip that was estimated from video."""

import numpy as np
import torch
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from support import humans
from support.humans import Y_TO_Z, Tree
from support.settings import real_data


def test_only_the_worlds_copy_is_read_and_it_is_turned_to_z_up(serve, tmp_path):
    file = np.load(real_data("amass_npz/video_side_jump_level1_filter_amass.npz"))
    robot = real_data("robots/smpl/smpl_humanoid.xml")
    tree, poses = Tree.from_mjcf(robot), file["poses"].copy()
    poses[:, 66:] = 0

    def seen_in(frame):
        pelvis = tree.offsets[0]
        arrays = {
            "global_orient": (frame * Rotation.from_rotvec(poses[:, :3])).as_rotvec(),
            "transl": frame.apply(file["trans"] + pelvis) - pelvis,
            "body_pose": poses[:, 3:66],
            "betas": np.zeros((len(poses), 10)),
        }
        return {key: torch.tensor(array, dtype=torch.float32) for key, array in arrays.items()}

    results = {
        "smpl_params_global": seen_in(Y_TO_Z.inv()),
        "smpl_params_incam": seen_in(Rotation.from_rotvec([2.0, 0.3, 0.1])),
        "K_fullimg": torch.eye(3).repeat(len(poses), 1, 1),
        "net_outputs": {"pred_cam": torch.zeros(len(poses), 3)},
    }
    torch.save(results, tmp_path / "hmr4d_results.pt")

    server = serve(tmp_path / "hmr4d_results.pt", "--robot", robot, "--fps", 30, "--strict")
    assert [(it["name"], it["frames"]) for it in server.clips()] == [("hmr4d_results", 92)]
    expected = humans.amass(poses, file["trans"], tree).body_pos
    assert_allclose(server.frames(0, count=92)["body_pos"], expected, atol=5e-4)
    assert "--up" not in server.stderr
