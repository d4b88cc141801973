"""Waiting for other processes and threads."""

import time

import psutil


def wait_until(condition, timeout=600):
    """Return the first true value of `condition()`, which must come within `timeout` [s]."""
    deadline, interval = time.monotonic() + timeout, 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(interval := min(1.1 * interval, 0.1))
    return value


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
