"""Sees which files another process reads, through Linux's inotify."""

import ctypes
import os
import struct
from contextlib import contextmanager, suppress

IN_ACCESS, IN_ISDIR = 0x1, 0x4000_0000
EVENT = struct.Struct("iIII")


@contextmanager
def watch_reads(folder):
    """Gives a set that, after the block, holds the names of the files read in `folder`."""
    libc = ctypes.CDLL(None)
    names, events = set(), b""
    descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        assert libc.inotify_add_watch(descriptor, os.fsencode(folder), IN_ACCESS) >= 0
        yield names
        with suppress(BlockingIOError):
            events = os.read(descriptor, 1 << 20)
    finally:
        os.close(descriptor)
    while events:
        _, mask, _, length = EVENT.unpack_from(events)
        name, events = events[EVENT.size :][:length], events[EVENT.size + length :]
        if not mask & IN_ISDIR:
            names.add(os.fsdecode(name.rstrip(b"\0")))
