"""Keeping passwords and tokens out of what probes say."""

import os
import re
from collections.abc import Callable, Iterable
from urllib.parse import unquote

from keysarium_worker.probes.model import Probe

_LOGIN = re.compile(r"(?<=://)[^\s/@:]{0,256}:(\S{1,1024})(?=@)")
_SECRET_OPTION = re.compile(r"[?&;\s][\w-]{0,40}(?:pass|pwd|token|secret|key|sig|auth)[\w-]{0,40}=([^&;\s]+)", re.I)
_SHORTEST = 4  # hiding anything shorter would spoil ordinary words, and so give it away


class Secrets:
    def __init__(self, probes: Iterable[Probe], mask: Callable[[str], str] = str) -> None:
        self._mask = mask
        found: set[str] = set()
        for probe in probes:
            for url in (probe.url or "", os.environ.get(probe.url_env or "", ""), *(probe.command or ())):
                found.update(_LOGIN.findall(url), _SECRET_OPTION.findall(url))
            found.add(os.environ.get(probe.token_env or "", "").strip())
        spellings = {spelling for secret in found for spelling in (secret, unquote(secret))}
        self._known = sorted((each for each in spellings if len(each) >= _SHORTEST), key=len, reverse=True)

    def hide(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, "***")
        return self._mask(_LOGIN.sub("***", text))
