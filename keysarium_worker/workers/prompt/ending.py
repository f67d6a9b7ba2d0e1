"""Judging a run from what its agent left behind."""

import signal
from typing import Any

from keysarium_worker.sdk import one_line
from keysarium_worker.workers.prompt.events import Transcript, message_of

_FAILED = ("failed", "failure", "error", "errored")
_STOPPED = ("stopped", "cancelled", "canceled")
_UNFINISHED = ("starting", "running")


def failure_of(exit_code: int, said: dict[str, Any], error_log: str, transcript: Transcript) -> str | None:
    """The best cause that is known. None when there is no failure, or only an exit code to show for it."""
    if _state(said) in _FAILED:
        cause = message_of(said.get("error")) or message_of(error_log) or transcript.error
        return cause or "the agent wrote `failed` in its status file, and no cause"
    if transcript.error:
        return transcript.error
    if exit_code < 0:
        return f"the agent was killed: {signal.strsignal(-exit_code)} (signal {-exit_code})"
    if exit_code:
        return message_of(error_log)
    return "the agent stopped before the end, though nobody had asked it to" if _state(said) in _STOPPED else None


def summary_of(said: dict[str, Any], transcript: Transcript) -> str | None:
    if isinstance(own := said.get("summary"), str) and own.strip():
        return one_line(own)
    doubt = f"the agent ended with its status still `{_state(said)}`." if _state(said) in _UNFINISHED else ""
    return one_line(f"{doubt} {transcript.last_words}") or None


def _state(said: dict[str, Any]) -> str:
    return str(said.get("status")).strip().lower()
