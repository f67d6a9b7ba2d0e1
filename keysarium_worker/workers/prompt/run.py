"""One run of a prompt worker, from the template to the word on how it ended."""

import signal
import sys
import time
from typing import Any

from keysarium_worker.sdk import Context, DamagedState, Stopped, WorkerError, cause_of, read_text
from keysarium_worker.sdk.spending import add_spending
from keysarium_worker.workers.prompt.agent import Agent, StopSignal
from keysarium_worker.workers.prompt.desk import Desk
from keysarium_worker.workers.prompt.ending import failure_of, summary_of
from keysarium_worker.workers.prompt.events import Transcript, as_cost
from keysarium_worker.workers.prompt.presets import invocation_of
from keysarium_worker.workers.prompt.settings import Launch, Settings
from keysarium_worker.workers.prompt.text import prompt_text

_LARGEST_TEMPLATE = 1 << 20
_LONGEST_LINE = 16 << 20
_BOOK_EVERY = 0.25


def run_prompt(ctx: Context, params: dict[str, Any], settings: Settings) -> None:
    desk, stop, run = Desk(ctx), StopSignal(), _Run(settings.launch)
    prompt = prompt_text(_template(settings.launch), ctx.worker_id, str(desk.path), params)
    invocation = invocation_of(ctx, settings)
    desk.lay_out()
    with stop.held_back():
        agent = Agent(invocation, ctx.project, prompt)
        run.follow(agent, desk, stop)
        said, error_log = desk.status(), desk.error_log()
        desk.keep_results()
        run.book(said.get("cost_usd", desk.cost_in_findings()))
        failure = failure_of(agent.exit_code, said, error_log, run.transcript)
        has_completed = not (failure or agent.exit_code or stop.at)
        desk.tell_runner(said, cost_usd=run.cost, summary=summary_of(said, run.transcript) if has_completed else None)
        if error_log:
            _log(f"The agent's error.log:\n{error_log}")
        if desk.is_stop_requested():
            stop.wait()  # the agent saw it first, and to end now would read as `completed`
    if stop.at:
        raise Stopped(128 + signal.SIGTERM)
    if failure:
        raise WorkerError(failure)
    if agent.exit_code:
        raise SystemExit(agent.exit_code)  # the runner names the code and the log's last line


def _template(launch: Launch) -> str:
    try:
        return read_text(launch.template, _LARGEST_TEMPLATE)
    except OSError as error:
        raise WorkerError(f"the template cannot be read: {cause_of(error)}") from None


class _Run:
    def __init__(self, launch: Launch) -> None:
        self.transcript = Transcript()
        self.cost: float | None = None
        self._launch = launch
        self._booked = 0.0
        self._booking_error: str | None = None
        self._line = bytearray()

    def follow(self, agent: Agent, desk: Desk, stop: StopSignal) -> None:
        next_booking, told = 0.0, None
        for data in agent.output(stop):
            self._take(data)
            if time.monotonic() >= next_booking or stop.at:
                next_booking = time.monotonic() + _BOOK_EVERY
                self.book((said := desk.status()).get("cost_usd"))
                # An agent that outlasts the grace is killed, and we with it.
                if stop.at and self.cost is not None and (self.cost, said) != told:
                    desk.tell_runner(said, cost_usd=self.cost)
                    told = self.cost, desk.status()
        self._end_line()

    def book(self, written: object) -> None:
        """As it grows, so that a run which is killed still counts. What the program prints beats what a model wrote."""
        known = (self.transcript.cost_usd, as_cost(written), self.cost)
        self.cost = next((cost for cost in known if cost is not None), None)
        if self.cost is not None and self.cost > self._booked:
            try:
                add_spending(self._launch.spending, self.cost - self._booked)
                self._booked = self.cost
            except (OSError, DamagedState) as error:
                if self._booking_error is None:
                    self._booking_error = cause_of(error)
                    _log(f"The cost could not be added to today's spending: {self._booking_error}")

    def _take(self, data: bytes) -> None:
        if not self._launch.preset:
            _write(data)
        *ended, rest = data.split(b"\n")
        for piece in ended:
            self._line += piece
            self._end_line()
        self._line += rest
        if len(self._line) > _LONGEST_LINE:
            self._end_line()

    def _end_line(self) -> None:
        line, self._line = bytes(self._line), bytearray()
        shown = self.transcript.take(line)
        if self._launch.preset and line:
            if shown is None:
                _write(line + b"\n")
            elif shown:
                _log("\n".join(shown))


def _log(text: str) -> None:
    _write(f"{text}\n".encode(errors="backslashreplace"))


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
