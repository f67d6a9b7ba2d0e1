"""The Python jobs that this daemon and RQ both run."""

import time


def first_line() -> str:
    return repr(time.time())


def nothing() -> None:
    pass
