"""A first use of an installed package, for scripts/check-install. It runs on Python 3.8.

With the argument `torch`, that is installed too, and is used once motiondeck has been without it.
"""

import signal
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np

import motiondeck


def fetch(url: str) -> bytes:
    with build_opener(ProxyHandler({})).open(url, timeout=60) as answer:
        return bytes(answer.read())


def check_viewer(url: str) -> None:
    assert b"viewer.js" in fetch(url), "the page has no viewer"
    assert fetch(f"{url}/ui/viewer.js"), "the viewer's script is empty"


def main() -> None:
    package = Path(motiondeck.__file__).parent
    assert Path(sys.prefix) in package.parents, f"{package} is not in this environment"
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    entries = {(it.group, it.value) for it in distribution("motiondeck").entry_points}
    assert ("mjlab.tasks", "motiondeck.mjlab") in entries and (package / "mjlab").is_dir()

    with motiondeck.open(device="cpu", budget="16MiB") as deck, deck.pin() as pin:
        state = pin.sample([deck.names[1]], [3 / deck.fps[1]])
        np.testing.assert_allclose(state["body_pos"][0], deck.read(1)["body_pos"][3], atol=1e-6)
        sampler = deck.sampler(num_envs=2)
        _, starts = sampler.reset([0, 1])
        assert sampler.sample(starts)["root_rot"].shape == (2, 4)
        assert "torch" not in sys.modules
        if "torch" in sys.argv[1:]:
            import torch

            assert isinstance(pin.sample([1], torch.zeros(1))["body_pos"], torch.Tensor)
        check_viewer(deck.serve(port=0).url)

    command = str(Path(sys.executable).with_name("motiondeck"))
    assert motiondeck.__version__ in subprocess.check_output([command, "--version"], text=True)
    assert subprocess.run([command, "info", "absent"], capture_output=True).returncode == 2
    serve = [command, "serve", "--port", "0", "--device", "cpu"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            check_viewer(server.stdout.readline().split()[-1])
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
    print(f"motiondeck {motiondeck.__version__} works on Python {sys.version.split()[0]}")


if __name__ == "__main__":
    main()
