"""Cron as crontab(5) means it, which is not what APScheduler does on its own."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keysarium_worker.config.schedules import Schedule
from keysarium_worker.state.timetable import slot_after


def slots(start, count, zone="UTC", **fields):
    schedule = Schedule(type="t", timezone=zone, **fields)
    moment, found = datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone)).timestamp(), []
    for _ in range(count):
        moment = slot_after(schedule, moment)
        found.append(datetime.fromtimestamp(moment, ZoneInfo(zone)))
    return found


def spelled(moments, layout):
    return " ".join(moment.strftime(layout) for moment in moments)


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 9 * * 1-5", "Mon01 Tue02 Wed03 Thu04 Fri05 Mon08"),
        ("0 9 * * 0", "Sun07 Sun14"),
        ("0 9 * * 7", "Sun07 Sun14"),
        ("0 9 * * FRI-sun", "Fri05 Sat06 Sun07 Fri12"),
        ("0 9 * * mon-fri/2", "Mon01 Wed03 Fri05 Mon08"),
        ("0 9 13 * fri", "Fri05 Fri12 Sat13 Fri19"),
        ("0 9 */2 * fri", "Fri05 Fri19 Fri09"),
        ("0 9 31 4 mon", "Mon05 Mon12"),
        ("0 9 31 * *", "Wed31 Mon31"),
        ("@daily", "Tue02 Wed03"),
        ("@weekly", "Sun07"),
    ],
)
def test_days(cron, days):
    assert spelled(slots("2027-03-01", len(days.split()), cron=cron), "%a%d") == days


def test_a_leap_day_comes_every_fourth_year():
    assert spelled(slots("2027-03-01", 2, cron="0 0 29 feb *"), "%Y") == "2028 2032"


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("0 0 * * *", "2027-03-13T12:00", "14.00:00EST 15.00:00EDT 16.00:00EDT"),
        ("30 2 * * *", "2027-03-13T12:00", "14.03:00EDT 15.02:30EDT"),
        ("15,45 2 * * *", "2027-03-13T12:00", "14.03:00EDT 15.02:15EDT"),
        ("30 * * * *", "2027-03-14T01:00", "14.01:30EST 14.03:30EDT"),
        ("30 1 * * *", "2027-11-06T12:00", "07.01:30EDT 08.01:30EST"),
        ("*/30 * * * *", "2027-11-07T00:45", "07.01:00EDT 07.01:30EDT 07.01:00EST 07.01:30EST 07.02:00EST"),
    ],
)
def test_clock_changes(cron, start, expected):
    assert spelled(slots(start, len(expected.split()), "America/New_York", cron=cron), "%d.%H:%M%Z") == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"every": "5h", "active_hours": "08:00-18:00"}, "01.08:00 01.13:00 02.08:00"),
        ({"cron": "30 */4 * * *", "active_hours": "20-6"}, "01.00:30 01.04:30 01.20:30 02.00:30"),
    ],
)
def test_active_hours(fields, expected):
    assert spelled(slots("2027-03-01", len(expected.split()), "Europe/Berlin", **fields), "%d.%H:%M") == expected


@settings(max_examples=60)
@given(st.sets(st.integers(1, 28), max_size=3), st.sets(st.integers(0, 7), max_size=3), st.integers(0, 700))
def test_days_agree_with_trying_each_day(days, weekdays, offset):
    start = datetime(2027, 1, 1, 12) + timedelta(offset)
    cron = f"0 9 {','.join(map(str, days)) or '*'} * {','.join(map(str, weekdays)) or '*'}"

    def matches(day):
        is_weekday = day.isoweekday() % 7 in {weekday % 7 for weekday in weekdays}
        return day.day in days or is_weekday or not (days or weekdays)

    expected = [day.date() for day in (start + timedelta(n) for n in range(1, 130)) if matches(day)][:3]
    assert [slot.date() for slot in slots(start.isoformat(), 3, cron=cron)] == expected
