"""Times contenders in turns, so that a change in the machine's mood meets them all alike."""

import gc
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Call = Callable[..., object]
Arguments = Sequence[Any]

CLOCK = time.process_time if os.environ.get("BENCH_CLOCK") == "cpu" else time.perf_counter


def seconds(work: Call, *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def race(
    contenders: Mapping[str, Call],
    draw: Callable[[], Arguments] = tuple,
    *,
    turns: int = 15,
    calls: int = 10,
    wait: Callable[[], object] = lambda: None,
    clock: Callable[[], float] = CLOCK,
) -> dict[str, float]:
    """The median over the turns of each contender's mean time for a call.

    Every call has new arguments from `draw`. A turn opens with a call that is not timed, which
    takes back the processor's caches from the contender before. `wait` lets a GPU finish.
    """
    taken: dict[str, list[float]] = {name: [] for name in contenders}
    gc.disable()
    for _ in range(turns):
        for name, call in contenders.items():
            first, *rest = (draw() for _ in range(1 + calls))
            call(*first)
            wait()
            start = clock()
            for arguments in rest:
                call(*arguments)
            wait()
            taken[name].append((clock() - start) / calls)
    gc.enable()
    return {name: statistics.median(each) for name, each in taken.items()}
