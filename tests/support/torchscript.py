"""mjlab 1.6.1 calls `torch.jit.script` on import. The tests' torch has it under a private name."""

import warnings

import torch


def restore():
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    torch.jit.script = torch.jit._script.script
