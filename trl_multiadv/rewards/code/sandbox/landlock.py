"""Keep this process and its children from the user's files, without any privilege. It cannot be undone."""

import ctypes
import os
import struct
from collections.abc import Sequence

_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446  # The same on every architecture.
_WRITE_FILE, _READ_FILE, _READ_FOLDER = 2, 4, 8
_RIGHTS = {1: 13, 2: 14}  # How many a version knows. Later ones have at least 15.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")


def restrict_files(readable: Sequence[str]) -> None:
    """Only the working folder stays writable."""
    libc = ctypes.CDLL(None, use_errno=True)

    def call(*arguments: int | bytes) -> int:
        result: int = libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
        if result < 0:
            raise OSError(ctypes.get_errno(), f"the kernel refuses Landlock: {os.strerror(ctypes.get_errno())}")
        return result

    every = (1 << _RIGHTS.get(call(_CREATE, 0, 0, 1), 15)) - 1
    rules = call(_CREATE, struct.pack("Q", every), 8, 0)
    allowed = {path: _READ_FILE | _READ_FOLDER * os.path.isdir(path) for path in readable}
    for path, rights in (allowed | dict.fromkeys(_DEVICES, _READ_FILE | _WRITE_FILE) | {".": every}).items():
        if os.path.exists(path):
            call(_ADD_RULE, rules, 1, struct.pack("=Qi", rights, place := os.open(path, os.O_PATH)), 0)
            os.close(place)
    call(_RESTRICT, rules, 0)
    os.close(rules)
