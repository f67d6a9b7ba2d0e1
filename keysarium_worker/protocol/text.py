"""Text as people save it, and text that is safe to show."""

import codecs
import re
from collections.abc import Iterable

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def decode(raw: bytes, errors: str = "strict") -> str:
    """Decode UTF-8 or UTF-16, with or without a mark, and make every line end in `\\n`."""
    text = raw.decode(_encoding_of(raw), errors).lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _encoding_of(raw: bytes) -> str:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return encoding
    if len(raw) >= 2 and (raw[0] == 0) != (raw[1] == 0):
        return "utf-16-be" if raw[0] == 0 else "utf-16-le"
    return "utf-8"


def encodable(text: str) -> str:
    """Spell out the lone surrogates that stand for a file name's non-UTF-8 bytes; JSON cannot hold them."""
    if text.isascii():
        return text
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Spell out what a terminal would act on. Line feeds and tabs stay."""
    visible = _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))
    return encodable(visible)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int = 300) -> str:
    return shorten(" ".join(printable(text[: limit * 4]).split()), limit)


def quoted(value: object) -> str:
    """A user's value, short enough for an error message."""
    return shorten(repr(value[:80] if isinstance(value, str) else value), 60)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is unknown, and name the nearest known one."""
    from difflib import get_close_matches

    choices = sorted(known)
    if not choices:
        return f"unknown {kind} {quoted(name)}; it takes none"
    if close := get_close_matches(name[:80].lower(), choices, n=1):
        return f"unknown {kind} {quoted(name)}; did you mean {close[0]!r}?"
    return f"unknown {kind} {quoted(name)}; expected one of: {shorten(', '.join(choices), 300)}"
