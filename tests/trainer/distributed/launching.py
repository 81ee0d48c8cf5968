"""Start real processes on this machine's CPUs or GPUs."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
DEEPSPEED = [pytest.mark.slow, pytest.mark.skipif(not find_spec("deepspeed"), reason="needs deepspeed")]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start(config, *command, port=None, flags=()):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    launcher = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--config_file",
        f"accelerate_configs/{config}.yaml",
    ]
    address = ["--main_process_ip", "127.0.0.1", "--main_process_port", port or free_port()]
    return subprocess.Popen(
        [str(part) for part in (*launcher, *address, *flags, *command)],
        cwd=ROOT,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def finish(process):
    """The exit status and the output. The time limit only turns a deadlock into a failure."""
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
    return process.returncode, output
