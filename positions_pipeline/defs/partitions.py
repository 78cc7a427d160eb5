"""Trading days as Dagster partitions."""

import datetime as dt

import dagster as dg

from positions_pipeline.model.calendar import ONE_DAY, Calendar


def trading_day_partitions(calendar: Calendar) -> dg.PartitionsDefinition[str]:
    """Returns one partition per trading day: daily partitions, without weekends and holidays.

    A weekday cron schedule would not do: Dagster creates a partition when its time window ends, and
    Friday's window would last until Monday.
    """
    settings, trading = calendar.settings, set(calendar.days)
    last = min(settings.end, calendar.days[-1])
    span = (settings.start + n * ONE_DAY for n in range((last - settings.start).days + 1))
    closed_weekdays = set(range(7)) - {day.weekday() for day in trading}
    holidays = [day for day in span if day not in trading and day.weekday() not in closed_weekdays]
    weekends = [f"0 0 * * {(weekday + 1) % 7}" for weekday in sorted(closed_weekdays)]
    exclusions: list[str | dt.datetime] = [
        *weekends,
        *(dt.datetime.combine(day, dt.time(), calendar.zone) for day in holidays),
    ]
    return dg.DailyPartitionsDefinition(
        start_date=str(settings.start),
        end_date=None if settings.end == dt.date.max else str(settings.end + ONE_DAY),
        timezone=calendar.zone.key,
        end_offset=1,  # so that today can be run; `stages.attempt` refuses a future day
        exclusions=exclusions or None,
    )
