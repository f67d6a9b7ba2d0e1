"""The workers that wait: higher priority first, then oldest first, among those that may start."""

import heapq
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Lane(NamedTuple):
    """Whether a worker may start depends on nothing else, so only the head of each lane is ever looked at."""

    type: str
    is_scheduled: bool
    obeys_breaker: bool


class Waiting(NamedTuple):
    rank: int  # the priority, negated
    order: int
    worker_id: str
    lane: Lane


class Queue:
    def __init__(self) -> None:
        self._waiting: dict[str, Waiting] = {}
        self._lanes: dict[Lane, list[Waiting]] = {}
        self._held: list[tuple[float, Waiting]] = []

    def __len__(self) -> int:
        return len(self._waiting)

    def __contains__(self, worker_id: str) -> bool:
        return worker_id in self._waiting

    def __iter__(self) -> Iterator[str]:
        return iter(self._waiting)

    def ready_count(self, is_counted: Callable[[Lane], bool]) -> int:
        """Those that want a place now, which a paused or backed-off retry does not."""
        return sum(not each.lane.obeys_breaker and is_counted(each.lane) for each in self._waiting.values())

    def add(self, waiting: Waiting, delay: float = 0) -> None:
        self._waiting[waiting.worker_id] = waiting
        if delay > 0:
            heapq.heappush(self._held, (time.monotonic() + delay, waiting))
        else:
            heapq.heappush(self._lanes.setdefault(waiting.lane, []), waiting)

    def remove(self, worker_id: str) -> None:
        """Its place in a heap is dropped when it comes to the top."""
        if self._waiting.pop(worker_id, None) and not self._waiting:
            self._waiting, self._lanes, self._held = {}, {}, []  # gives back the memory of a burst

    def take(self, may_start: Callable[[Lane], bool]) -> Waiting | None:
        while self._held and self._held[0][0] <= time.monotonic():
            waiting = heapq.heappop(self._held)[1]
            heapq.heappush(self._lanes.setdefault(waiting.lane, []), waiting)
        heads = []
        for lane, heap in self._lanes.items():
            while heap and self._waiting.get(heap[0].worker_id) is not heap[0]:
                heapq.heappop(heap)
            if heap and may_start(lane):
                heads.append(heap[0])
        if first := min(heads, default=None):
            self.remove(first.worker_id)
        return first

    def next_release(self) -> float | None:
        """When the first held worker's delay ends, by the monotonic clock."""
        return self._held[0][0] if self._held else None
