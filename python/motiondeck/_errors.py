"""The errors that motiondeck raises. Each message says what, where and how to fix it."""


class Error(Exception):
    """The base of them all. Raised itself where a device, a disk or the network fails."""


class BudgetError(Error):
    """Clips do not fit in the budget beside what others hold. Nothing was evicted."""


class FormatError(Error):
    """A source or a robot is missing or cannot be read."""


class QueryError(Error, ValueError):
    """An argument has a wrong name, value, dtype, shape or device."""


class ReleasedError(Error):
    """The pin was released or its deck closed, or it belongs to the parent of this process."""


class ServerGoneError(Error):
    """The server of a connected deck does not answer. Pins that exist keep working."""


class SourceWarning(UserWarning):
    """Something was assumed, changed or skipped. `Deck.notes` and `Deck.skipped` list each file."""
