"""What the tests on a real GPU share, whichever library's arrays they use."""

import numpy as np
import torch

from support import reference
from support.accuracy import assert_matches

CLIPS, TIMES = [1, 0, 1, 0], [0.25, 1.5, 60.125, 99.0]


def query(device="cuda:0"):
    return torch.tensor(CLIPS, device=device), torch.tensor(TIMES, device=device)


def check(state, dataset, clips=CLIPS, times=TIMES, device="cuda:0", **options):
    assert {values.device for values in state.values()} == {torch.device(device)}
    check_on_host(state, lambda values: values.cpu(), dataset, clips, times, **options)


def check_on_host(state, to_host, dataset, clips=CLIPS, times=TIMES, **options):
    found = {name: np.asarray(to_host(values)) for name, values in state.items()}
    assert_matches(found, reference.sample(dataset.motions, clips, times, **options))


def keep_busy(handle=None):
    """Holds up a stream, by default torch's current one, for about half a second."""
    stream = torch.cuda.current_stream() if handle is None else torch.cuda.ExternalStream(handle)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1_000_000_000)


def churn(deck):
    """Reuses every page that is not held, then gives back what it can."""
    for clip in range(2, len(deck)):
        deck.pin([clip]).release()
    deck.trim()
