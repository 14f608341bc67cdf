"""Defaults under a launcher, and under `ulimit -v`."""

import pytest

import motiondeck
from support.process import Backend
from support.settings import MIB
from support.standin import seeing

SIZE_VARIABLES = ["LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE"]
# Leaves 1 GiB of addresses.
LIMITED = """
    import resource
    from pathlib import Path
    import numpy as np
    import motiondeck

    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30), resource.RLIM_INFINITY))
"""
# Each arena of glibc's takes 64 MiB of addresses, and their number depends on the machine.
ONE_ARENA = {"MALLOC_ARENA_MAX": "1"}


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in [*SIZE_VARIABLES, "LOCAL_RANK"]:
        monkeypatch.delenv(name, raising=False)


def budget(**options):
    with motiondeck.open(device="cpu", **options) as deck:
        return deck.stats()["caches"][0]["budget_bytes"]


@pytest.mark.parametrize("variable", SIZE_VARIABLES)
def test_the_ranks_of_a_machine_divide_the_default_cpu_budget(monkeypatch, variable):
    alone = budget()
    monkeypatch.setenv(variable, "8")
    assert budget() == pytest.approx(alone / 8, abs=2 * MIB)
    assert budget(budget="64MiB") == 64 * MIB


def test_a_cache_that_ranks_share_keeps_the_whole_default_budget(serve, monkeypatch, tmp_path):
    alone = budget()
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    serve("--socket", tmp_path / "deck.sock")
    with motiondeck.connect(tmp_path / "deck.sock") as deck:
        assert deck.stats()["caches"][0]["budget_bytes"] == pytest.approx(alone, abs=2 * MIB)


def test_the_default_cpu_budget_fits_under_a_limit_on_addresses(python):
    script = """
    deck = motiondeck.open(device="cpu")
    deck.pin().sample(0, 0.5)
    print(deck.stats()["caches"][0]["budget_bytes"])
    """
    found = int(python(LIMITED + script, env=ONE_ARENA))
    assert found == pytest.approx(min(256 * MIB, budget()), rel=0.1)


@pytest.mark.parametrize(
    "arguments", ["2 * 10**8", "10**6, np.zeros(250)", "10**6, np.zeros(80)", "10**7"]
)
def test_a_draw_too_large_for_memory_raises_memory_error(python, arguments):
    script = f"""
    sampler = motiondeck.open(device="cpu", budget="16MiB").sampler(4)
    try:
        sampler.draw({arguments})
    except MemoryError:
        print(len(sampler.draw(3)["root_pos"]))
    """
    assert python(LIMITED + script, env=ONE_ARENA) == "3\n"


@pytest.mark.parametrize(
    ("local_rank", "visible", "expected"),
    [("", 2, 0), ("-1", 2, 0), ("0", 2, 0), ("1", 2, 1), ("3", 2, 1), ("5", 1, 0)],
)
def test_auto_takes_the_gpu_of_the_local_rank(
    python, standin, new_gpu, local_rank, visible, expected
):
    env = seeing(standin, *[new_gpu() for _ in range(visible)]).env | {"LOCAL_RANK": local_rank}
    script = "import motiondeck; print(motiondeck.open(budget='8MiB').device)"
    assert python(script, env=env) == f"cuda:{expected}\n"


def test_an_attached_rank_takes_its_own_gpu_and_never_another(
    python, standin, new_gpu, serve, tmp_path
):
    gpus, socket = [new_gpu() for _ in range(3)], tmp_path / "deck.sock"
    backend = Backend("cuda:0,cuda:1", seeing(standin, *gpus[:2]).env)
    serve("--socket", socket, "--budget", "8MiB", backend=backend)
    script = """
    import sys, motiondeck
    try:
        print(motiondeck.connect(sys.argv[1]).device)
    except motiondeck.Error as error:
        print(error)
    """

    def device(local_rank, *visible):
        env = seeing(standin, *visible).env | {"LOCAL_RANK": str(local_rank)}
        return python(script, socket, env=env).strip()

    assert [device(rank, *gpus) for rank in (0, 1)] == ["cuda:0", "cuda:1"]
    assert device(1, gpus[1]) == "cuda:0"
    refusal = device(2, *gpus)
    assert "no cache on cuda:2" in refusal and "LOCAL_RANK" in refusal
