"""Counts and shortened lists, worded alike in every report."""

from collections.abc import Sequence, Sized


def counted(number: int, one: str, several: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else several or one + 's'}"


def some_of(names: Sequence[object], most: int = 3) -> str:
    """`a, b, c and 2 more`"""
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def and_more(items: Sized) -> str:
    """` (and 2 more)`, to follow a sentence about one of the items."""
    return f" (and {len(items) - 1:,} more)" if len(items) > 1 else ""
