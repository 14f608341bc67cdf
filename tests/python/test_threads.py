"""The threads that share a large batch on the CPU: their setting, and a fork."""

import os

import pytest

START = """
    import os, signal, sys
    from pathlib import Path
    import numpy as np
    import motiondeck

    def sample(store):
        csv = {"robot": sys.argv[2], "fps": 30, "source_quat": "xyzw", "source_joint_order": "mjcf"}
        with motiondeck.open(sys.argv[1], device="cpu", store=store, **csv) as deck:
            rows = np.arange(4096)
            return deck.pin().sample(rows % len(deck), rows / 1000)["body_pos"]

    def helpers():
        names = [task.read_text() for task in Path("/proc/self/task").glob("*/comm")]
        return names.count("sample\\n")
"""


@pytest.fixture
def run(python, demo, tmp_path):
    robot = demo.options[demo.options.index("--robot") + 1]

    def run(script, **env):
        env = {"MOTIONDECK_THREADS": "", "OMP_NUM_THREADS": ""} | env
        return python(START + script, demo.folder, robot, tmp_path, env=env).split()

    return run


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="threads are listed by /proc")
@pytest.mark.parametrize(
    ("env", "helpers"),
    [({"MOTIONDECK_THREADS": "2", "OMP_NUM_THREADS": "1"}, "1"), ({"OMP_NUM_THREADS": "1"}, "0")],
)
def test_the_settings_decide_how_many_threads_help(run, env, helpers):
    assert run("    sample(sys.argv[3]); print(helpers())", **env) == [helpers]


def test_a_child_imports_and_samples_after_its_parent_used_threads(run):
    script = """
    expected = sample(sys.argv[3] + "/parent")
    child = os.fork()
    if child == 0:
        signal.alarm(30)
        os._exit(0 if np.array_equal(sample(sys.argv[3] + "/child"), expected) else 1)
    print(os.waitpid(child, 0)[1], np.array_equal(sample(sys.argv[3] + "/parent"), expected))
    """
    # Python 3.12 warns of any fork beside threads.
    quiet = "ignore::DeprecationWarning"
    assert run(script, MOTIONDECK_THREADS="3", PYTHONWARNINGS=quiet) == ["0", "True"]
