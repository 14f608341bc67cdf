"""The `motiondeck` command, also run as `python -m motiondeck`."""

import signal
import sys

from motiondeck import _native


def _main() -> int:
    # Python's handler only sets a flag, which nothing would read until the command ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["motiondeck", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(_main())
