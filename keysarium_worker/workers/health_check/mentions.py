"""Which governance files a CLAUDE.md names."""

import posixpath
import re
import unicodedata
from urllib.parse import unquote

from keysarium_worker.workers.health_check.manifests import normal_path

# The look-behind leaves out `~/.claude/...` and other projects' folders.
_PATH = re.compile(r"(?<![\w/\\.])(?:\.[/\\])?(\.claude[/\\](?:shards|rules|commands)[/\\][\w./\\%+-]+)")
# A match that ends otherwise is the start of a pattern or a placeholder, such as `phase-*.md`.
_WHOLE_ENDINGS = ("/", ".md", ".mdc", ".txt", ".json", ".yaml", ".yml", ".toml", ".sh", ".py", ".js")
_WORD = re.compile(r"[\w.-]+")


def comparable(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Mentions:
    def __init__(self, text: str) -> None:
        text = text.replace("\\_", "_")
        written = (unquote(found).replace("\\", "/").rstrip(".") for found in _PATH.findall(text))
        self.paths = {
            normal_path(path) for path in written if path.lower().endswith(_WHOLE_ENDINGS) and "\0" not in path
        }
        self._text = comparable(unquote(text))
        self._words = {word.strip("._-") for word in _WORD.findall(self._text)}

    def names(self, path: str) -> bool:
        """By path, file name, stem or /command, each of which holds the name or the stem as a whole word."""
        name = comparable(posixpath.basename(path))
        stem = posixpath.splitext(name)[0]
        forms = {form.strip("._-") for form in (name, stem, stem.removesuffix(".shard"))} - {""}
        return any(form in self._words if _WORD.fullmatch(form) else form in self._text for form in forms)
