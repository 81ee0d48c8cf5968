"""Take from the current process what a solution does not need. None of it can be undone."""

import ctypes
import errno
import os
import resource
import signal
import struct

OUTPUT_BYTES = 8 << 20

_LIBC = ctypes.CDLL(None, use_errno=True)
_SET_PARENT_DEATH_SIGNAL, _SET_DUMPABLE, _SET_SECCOMP, _SET_NO_NEW_PRIVILEGES = 1, 4, 22, 38
_CLONE_THREAD = 0x10000

# The position of a machine's numbers in the pairs below, and its AUDIT_ARCH.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_CLONE, _CLONE3, _PRLIMIT = (56, 220), 435, (302, 261)
_FORBIDDEN = {
    # New processes, and ways to outlive the supervisor.
    "fork": (57, None),
    "vfork": (58, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "setsid": (112, 157),
    "setpgid": (109, 154),
    "prctl": (157, 167),
    "unshare": (272, 97),
    # Other processes.
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424),
    "pidfd_getfd": (438, 438),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    # The network.
    "socket": (41, 198),
    "connect": (42, 203),
    "io_uring_setup": (425, 425),
    # Memory that the limit on address space does not count.
    "memfd_create": (319, 279),
    "shmget": (29, 194),
}
# Landlock does not guard a file's mode, owner, times or attributes. These calls are made to do nothing, so that
# `shutil.copy` still works. In order: chmod, chown, utime, setxattr and removexattr, each with its variants.
_METADATA = (
    (90, 91, 268, 452, 92, 93, 94, 260, 132, 235, 261, 280, 188, 189, 190, 463, 197, 198, 199, 466, 469),
    (52, 53, 452, 54, 55, 88, 5, 6, 7, 463, 14, 15, 16, 466, 469),
)
# Before Linux 6.2 it does not guard truncation either. Each way to open a file has the place of its flags.
_TRUNCATE, _OPENAT2, _OPEN = (76, 45), 437, ({2: 1, 257: 2}, {56: 2})


def hide_from_children() -> None:
    """Close this process's memory and open files under /proc, to others of the same user."""
    _prctl(_SET_DUMPABLE, 0)


def gain_no_privileges() -> None:
    _prctl(_SET_NO_NEW_PRIVILEGES, 1)


def confine(seconds: float, memory: int, beside_landlock: bool) -> None:
    for kind, value in (
        (resource.RLIMIT_AS, memory),
        (resource.RLIMIT_FSIZE, OUTPUT_BYTES),
        (resource.RLIMIT_CPU, int(4 * seconds) + 1),  # Only a backstop: the supervisor keeps the time.
        (resource.RLIMIT_NOFILE, 64),
        (resource.RLIMIT_CORE, 0),
    ):
        ceiling = resource.getrlimit(kind)[1]
        value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
        resource.setrlimit(kind, (value, value))
    # Without its capabilities, root cannot raise the limits again.
    _check(_LIBC.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)))
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    gain_no_privileges()
    rules = b"".join(struct.pack("HBBI", *instruction) for instruction in _filter(beside_landlock))
    code = ctypes.create_string_buffer(rules)
    program = ctypes.create_string_buffer(struct.pack("HP", len(rules) // 8, ctypes.addressof(code)))
    _prctl(_SET_SECCOMP, 2, ctypes.addressof(program))


def _filter(beside_landlock: bool) -> list[tuple[int, int, int, int]]:
    """A seccomp program. An instruction is (operation, skip if true, skip if false, operand).

    RLIMIT_NPROC would be simpler, but it does not bind root, and counts all of a user's processes.
    """
    if os.uname().machine not in _MACHINES:
        raise OSError(f"only {' and '.join(_MACHINES)} are supported")
    column, architecture = _MACHINES[os.uname().machine]
    load, if_equal, if_at_least, if_any_bit, keep_bits, answer = 0x20, 0x15, 0x35, 0x45, 0x54, 0x06
    call_number, call_architecture, first_argument = (load, 0, 0, 0), (load, 0, 0, 4), (load, 0, 0, 16)
    allow = (answer, 0, 0, 0x7FFF0000)
    refuse, absent = (answer, 0, 0, 0x50000 | errno.EPERM), (answer, 0, 0, 0x50000 | errno.ENOSYS)

    rules = [call_architecture, (if_equal, 1, 0, architecture), refuse]
    rules += [call_number, (if_at_least, 0, 1, 0x40000000), refuse]  # The x32 numbers of the same calls.
    for numbers in _FORBIDDEN.values():
        if (number := numbers[column]) is not None:
            rules += [(if_equal, 0, 1, number), refuse]
    if beside_landlock:
        rules += [rule for number in _METADATA[column] for rule in ((if_equal, 0, 1, number), (answer, 0, 0, 0x50000))]
        rules += [(if_equal, 0, 1, _TRUNCATE[column]), refuse, (if_equal, 0, 1, _OPENAT2), absent]
        for number, place in _OPEN[column].items():  # O_TRUNC must come with the right to write, which Landlock checks.
            rules += [(if_equal, 0, 6, number), (load, 0, 0, 16 + 8 * place), (keep_bits, 0, 0, os.O_TRUNC | 3)]
            rules += [(if_equal, 2, 0, os.O_TRUNC), (if_equal, 1, 0, os.O_TRUNC | 3), allow, refuse]
    # Threads are allowed. A filter cannot read clone3's flags, so libc is told to fall back on clone.
    rules += [(if_equal, 0, 1, _CLONE3), absent]
    rules += [(if_equal, 0, 4, _CLONE[column]), first_argument, (if_any_bit, 0, 1, _CLONE_THREAD), allow, refuse]
    rules += [(if_equal, 0, 4, _PRLIMIT[column]), first_argument, (if_equal, 0, 1, 0), allow, refuse]
    return [*rules, allow]


def _prctl(option: int, first: int, second: int = 0) -> None:
    _check(_LIBC.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def _check(status: int) -> None:
    if status:
        raise OSError(ctypes.get_errno(), f"cannot restrict the process: {os.strerror(ctypes.get_errno())}")
