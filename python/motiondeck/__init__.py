"""Motion clips in a pinned GPU cache, for people who train humanoids to imitate motion.

>>> deck = motiondeck.open("clips/", robot="g1.xml", device="cuda:0", budget="2GiB")
>>> with deck.pin() as pin:
...     state = pin.sample(clips, times)
"""

from motiondeck._deck import Deck, Server
from motiondeck._errors import (
    BudgetError,
    Error,
    FormatError,
    QueryError,
    ReleasedError,
    ServerGoneError,
    SourceWarning,
)
from motiondeck._evaluator import Evaluator
from motiondeck._model import Profile, Skeleton
from motiondeck._native import __version__
from motiondeck._open import connect, max_budget, open, read_manifest
from motiondeck._pin import Pin, Slots
from motiondeck._sampler import Sampler
from motiondeck._tracker import Tracker

__all__ = [
    "BudgetError",
    "Deck",
    "Error",
    "Evaluator",
    "FormatError",
    "Pin",
    "Profile",
    "QueryError",
    "ReleasedError",
    "Sampler",
    "Server",
    "ServerGoneError",
    "Skeleton",
    "Slots",
    "SourceWarning",
    "Tracker",
    "__version__",
    "connect",
    "max_budget",
    "open",
    "read_manifest",
]

# Tracebacks, pickles and `help` then name each class where users find it.
for _public in map(globals().get, __all__):
    if isinstance(_public, type):
        _public.__module__ = __name__
