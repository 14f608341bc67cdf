"""The plug-in's tests need mjlab's own environment, so they are a run of pytest in that."""

import subprocess

from support.settings import REPO, mjlab_python, real_data


def test_the_plug_in_inside_mjlab():
    real_data("dataset_g1_29dof_csv")
    folder = REPO / "tests/in_mjlab"
    # The other suites' conftest loads the stand-in driver, which Warp would take for a GPU.
    command = [mjlab_python(), "-m", "pytest", "-q", "--confcutdir", folder, folder]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "skipped" not in ended.stdout.splitlines()[-1]


def test_motiondeck_works_beside_a_broken_mjlab(python, tmp_path):
    (tmp_path / "mjlab.py").write_text("raise OSError('mjlab is broken')")
    script = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import motiondeck
        assert not {"mjlab", "torch"} & set(sys.modules)
        try:
            import motiondeck.mjlab
        except OSError as error:
            print(error)
        print(len(motiondeck.open(device="cpu")) > 0)
    """
    assert python(script, tmp_path).splitlines() == ["mjlab is broken", "True"]
