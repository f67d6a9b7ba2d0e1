"""Waiting on a condition, with a deadline."""

import time

import psutil


def eventually(condition, timeout=30, what=None):
    """The first truthy result of `condition`. The deadline is generous, since tests share the machine."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__ if hasattr(condition, "__code__") else None
            raise AssertionError(
                f"gave up waiting for {what or (f'line {code.co_firstlineno}' if code else condition)}"
            )
        time.sleep(0.01)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
