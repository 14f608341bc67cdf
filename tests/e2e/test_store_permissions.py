"""The store holds copies of files that may be private, so it is for its owner alone."""

import os
import stat

import pytest

from support import datasets
from support.process import run


@pytest.fixture
def dataset(tmp_path):
    """Under the most permissive umask."""
    umask = os.umask(0)
    yield datasets.generated(tmp_path / "clips", [30])
    os.umask(umask)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("exists", [False, True])
def test_a_named_store_has_private_files_and_keeps_its_own_mode(dataset, tmp_path, exists):
    store = tmp_path / "store"
    if exists:
        store.mkdir(0o755)
    assert run("info", *dataset.arguments, "--store", store).returncode == 0
    assert {path.suffix: mode(path) for path in store.iterdir()} == {".deck": 0o600, ".lock": 0o600}
    assert mode(store) == (0o755 if exists else 0o700)


def test_the_default_store_is_closed_even_if_it_was_open_to_all(dataset, tmp_path):
    env, store = {"XDG_CACHE_HOME": str(tmp_path / "cache")}, tmp_path / "cache/motiondeck/store"
    for _ in range(2):
        assert run("info", *dataset.arguments, env=env).returncode == 0
        assert mode(store) == 0o700
        store.chmod(0o755)
