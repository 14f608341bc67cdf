"""Sees which files another process reads, through Linux's inotify."""

import ctypes
import os
import struct
from contextlib import contextmanager, suppress

IN_ACCESS, IN_CLOSE_NOWRITE, IN_OPEN, IN_ISDIR = 0x1, 0x10, 0x20, 0x4000_0000
EVENT = struct.Struct("iIII")


@contextmanager
def watch_reads(folder):
    """Gives a set that, after the block, holds the names of the files read in `folder`."""
    names = set()
    with _events(folder, IN_ACCESS) as events:
        yield names
    names.update(name for mask, name in events if not mask & IN_ISDIR)


@contextmanager
def count_opens(file):
    """Gives a list that, after the block, has an item for each time that `file` was opened."""
    opens = []
    # Equal events in a row are merged, so closes are watched too.
    with _events(file, IN_OPEN | IN_CLOSE_NOWRITE) as events:
        yield opens
    opens += [mask for mask, _ in events if mask & IN_OPEN]


@contextmanager
def _events(path, kinds):
    libc = ctypes.CDLL(None)
    found, events = [], b""
    descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        assert libc.inotify_add_watch(descriptor, os.fsencode(path), kinds) >= 0
        yield found
        with suppress(BlockingIOError):
            events = os.read(descriptor, 1 << 20)
    finally:
        os.close(descriptor)
    while events:
        _, mask, _, length = EVENT.unpack_from(events)
        name, events = events[EVENT.size :][:length], events[EVENT.size + length :]
        found.append((mask, os.fsdecode(name.rstrip(b"\0"))))
