"""Making and reading DLPack capsules with ctypes, from the layout in `dlpack.h`."""

import ctypes
import sys
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as address

import numpy as np

CUDA = 2
_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
_Deleter = ctypes.CFUNCTYPE(None, address)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )

    @property
    def dtype(self):
        (kind,) = (kind for kind, code in _CODES.items() if code == self.code)
        return np.dtype(f"{kind}{self.bits // 8}")

    @property
    def byte_strides(self):
        if not self.strides:
            return np.empty(self.shape[: self.ndim], self.dtype).strides
        return tuple(stride * self.bits // 8 for stride in self.strides[: self.ndim])


class _Old(ctypes.Structure):
    NAME, USED = b"dltensor", b"used_dltensor"
    _fields_ = (("tensor", Tensor), ("context", address), ("deleter", _Deleter))


class _Versioned(ctypes.Structure):
    NAME, USED = b"dltensor_versioned", b"used_dltensor_versioned"
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", address),
        ("deleter", _Deleter),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


def _api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_new = _api("PyCapsule_New", ctypes.py_object, address, c_char_p, address)
_name = _api("PyCapsule_GetName", c_char_p, ctypes.py_object)
_rename = _api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, c_char_p)
_pointer = _api("PyCapsule_GetPointer", address, ctypes.py_object, c_char_p)

# By the address of its struct: each capsule, that struct, and the owner of the memory.
_loans = {}


@_Deleter
def _end_loan(managed):
    del _loans[managed]


def loans(owner):
    """How many consumers still hold `owner`'s memory."""
    _forget_dropped_capsules()
    return sum(loan[2] is owner for loan in list(_loans.values()))


def _forget_dropped_capsules():
    """Stands for a capsule's destructor, which in ctypes would swallow a pending exception."""
    for key, loan in list(_loans.items()):
        if _name(loan[0]) == loan[1].NAME and sys.getrefcount(loan[0]) == 2:
            _loans.pop(key, None)


def lend(owner, device, data, offset, like, versioned):
    """A capsule for memory on a GPU with the type, shape and strides of the NumPy array `like`."""
    _forget_dropped_capsules()
    managed = _Versioned(major=1, deleter=_end_loan) if versioned else _Old(deleter=_end_loan)
    numbers = c_int64 * like.ndim
    shape, strides = numbers(*like.shape), numbers(*(s // like.itemsize for s in like.strides))
    kind = _CODES[like.dtype.kind], 8 * like.itemsize, 1
    managed.tensor = Tensor(data, CUDA, device, like.ndim, *kind, shape, strides, offset)
    capsule = _new(ctypes.addressof(managed), managed.NAME, None)
    _loans[ctypes.addressof(managed)] = capsule, managed, owner
    return capsule


@contextmanager
def borrow(capsule):
    """Consumes a capsule of either kind, gives its `Tensor`, and then calls its deleter."""
    versioned = _name(capsule) == _Versioned.NAME
    kind = _Versioned if versioned else _Old
    managed = kind.from_address(_pointer(capsule, kind.NAME))
    _rename(capsule, kind.USED)
    assert not versioned or managed.major == 1
    try:
        yield managed.tensor
    finally:
        if managed.deleter:
            managed.deleter(ctypes.addressof(managed))
