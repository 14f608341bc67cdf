"""Where things are, and the environment variables that move them."""

import os
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("MOTIONDECK_BIN", REPO / "target/debug/motiondeck")).resolve()
STANDIN = BINARY.with_name("libmotiondeck_standin.so")
TEST_DATA = Path(os.environ.get("MOTIONDECK_TEST_DATA", REPO.parent / "shared")).resolve()
REAL_GPU = os.environ.get("MOTIONDECK_TEST_GPU") == "1"
MJLAB_ENV = Path(os.environ.get("MOTIONDECK_MJLAB_ENV", REPO / "target/mjlab")).resolve()

KIB, MIB = 1 << 10, 1 << 20
PAGE = 4 * KIB


def real_data(relative):
    """A path in the real data. Without that data the test skips, or fails if it is required."""
    return _existing(TEST_DATA / "data" / relative)


def golden(relative):
    """A path among the recorded answers of other motion libraries, likewise."""
    return _existing(TEST_DATA / "golden" / relative)


def mjlab_python():
    """The interpreter that has mjlab, likewise."""
    return _existing(MJLAB_ENV / "bin/python", "no environment with mjlab: scripts/test makes one")


def _existing(path, reason=f"no real data at {TEST_DATA}: set MOTIONDECK_TEST_DATA"):
    if not path.exists():
        if os.environ.get("MOTIONDECK_REQUIRE_TEST_DATA") == "1":
            pytest.fail(f"{reason} ({path} is missing)", pytrace=False)
        pytest.skip(reason)
    return path
