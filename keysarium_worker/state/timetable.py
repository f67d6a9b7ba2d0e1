"""When a schedule is due. APScheduler finds the matching wall times; clock changes are settled here."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from keysarium_worker.config.cron import WEEKDAYS, Cron, parse_cron
from keysarium_worker.config.schedules import Schedule, is_inside, parse_active_hours

_MINUTE = timedelta(minutes=1)
_LARGEST_SHIFT = 3 * 3600


def _zone(schedule: Schedule) -> ZoneInfo | None:
    return ZoneInfo(schedule.timezone) if schedule.timezone else None  # None is the machine's own zone


def _wall(moment: float, zone: ZoneInfo | None) -> datetime:
    return datetime.fromtimestamp(moment, zone).replace(tzinfo=None, fold=0)


def _moments(wall: datetime, zone: ZoneInfo | None) -> list[float]:
    """When the clock shows `wall`: never in spring's gap, twice in autumn's repeat, else once."""
    candidates = {wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)}
    return sorted(moment for moment in candidates if _wall(moment, zone) == wall)


def _at_or_after_gap(wall: datetime, zone: ZoneInfo | None) -> list[float]:
    while not (moments := _moments(wall, zone)):
        wall += _MINUTE
    return moments


@lru_cache(maxsize=256)
def _trigger(cron: Cron) -> Any:
    from apscheduler.triggers.combining import OrTrigger
    from apscheduler.triggers.cron import CronTrigger

    def listed(values: frozenset[int]) -> str:
        return ",".join(map(str, sorted(values)))

    # In UTC and fed wall time: given a real zone, it skips a day in spring and fires twice in autumn.
    times = {"minute": listed(cron.minutes), "hour": listed(cron.hours), "month": listed(cron.months), "timezone": UTC}
    days, weekdays = listed(cron.days), ",".join(WEEKDAYS[day] for day in cron.weekdays)
    if not cron.either_day:
        return CronTrigger(day=days, day_of_week=weekdays, **times)
    by_weekday = CronTrigger(day_of_week=weekdays, **times)
    # Asked for a date that never comes, APScheduler would search up to the year 9999.
    return OrTrigger([CronTrigger(day=days, **times), by_weekday]) if cron.date_exists else by_weekday


def next_cron_slot(cron: Cron, zone: ZoneInfo | None, after: float) -> float:
    """As cron does it: a fixed time runs once on the day of a clock change, and a wildcard follows the clock."""
    soon = _wall(after + _LARGEST_SHIFT, zone) - timedelta(seconds=_LARGEST_SHIFT)
    wall = min(_wall(after, zone), soon).replace(second=0, microsecond=0)  # back to the start of a repeated hour
    later: list[float] = []
    while True:
        wall = _trigger(cron).get_next_fire_time(None, wall.replace(tzinfo=UTC)).replace(tzinfo=None)
        moments = _at_or_after_gap(wall, zone)[:1] if cron.fixed_time else _moments(wall, zone)
        later += [moment for moment in moments if moment > after]
        if moments and moments[0] > after:
            return min(later)
        wall += _MINUTE


def first_active_moment(schedule: Schedule, moment: float) -> float:
    """`moment` itself if it is inside the active hours, else when they next begin."""
    wall = _wall(moment, zone := _zone(schedule))
    if not schedule.active_hours or is_inside(wall.hour * 60 + wall.minute, schedule.active_hours):
        return moment
    hour, minute = divmod(parse_active_hours(schedule.active_hours)[0], 60)
    opening = wall.replace(hour=hour, minute=minute, second=0, microsecond=0)
    opening += timedelta(days=opening <= wall)
    return min(each for each in _at_or_after_gap(opening, zone) if each > moment)


def slot_after(schedule: Schedule, last: float) -> float:
    """The first slot after the one at `last`."""
    if schedule.cron is None:
        return first_active_moment(schedule, last + (schedule.every or 0))
    while True:
        last = next_cron_slot(parse_cron(schedule.cron), _zone(schedule), last)
        if (opening := first_active_moment(schedule, last)) == last:
            return last
        last = opening - 1
