"""Evaluation jobs that go wrong, where a worker process can import them."""

import json
import os
import signal
import time
from pathlib import Path


def endless(body):
    time.sleep(600)


def held(body):
    """Ends once the file that the body names exists."""
    while not Path(json.loads(body)).exists():
        time.sleep(0.02)
    return b"{}"


def greedy(body):
    return bytes(bytearray(300_000_000))


def killed(body):
    os.kill(os.getpid(), signal.SIGKILL)
