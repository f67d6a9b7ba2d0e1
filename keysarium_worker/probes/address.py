"""A database's URL, taken apart."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote

# Not urlsplit: real passwords hold an unescaped `#`, `/` or `?`, and real URLs list several hosts.
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9]*)(?:\+\w+)?://"
    r"(?:(?P<user>[^:/?[]*)(?::(?P<password>(?!\d+/).*))?@)?"
    r"(?P<host>\[[^]]*]|[^:/?,;@]*)(?::(?P<port>[0-9]{1,5}))?(?:[,;][^/?]*)?"
    r"(?P<path>/[^?]*)?(?:\?(?P<query>.*))?",
    re.I,
)
_LONGEST = 8192


@dataclass(frozen=True, slots=True)
class Address:
    scheme: str  # without a driver's name
    host: str  # the first, where there are several
    port: int | None
    path: str
    user: str
    password: str = field(repr=False)
    options: dict[str, str] = field(repr=False)


def read_address(url: str) -> Address | None:
    if len(url) > _LONGEST or not (found := _URL.fullmatch(url)):
        return None
    parts = {name: unquote(text) for name, text in found.groupdict("").items()}
    options = dict(parse_qsl(found["query"] or ""))
    port = options.get("port") or parts["port"] or "0"
    if not port.isdecimal() or int(port) > 65535:
        return None
    return Address(
        parts["scheme"].lower(),
        options.get("host") or parts["host"].strip("[]"),
        int(port) or None,
        parts["path"],
        options.get("user") or parts["user"],
        options.get("password") or parts["password"],
        options,
    )
