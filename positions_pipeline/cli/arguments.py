"""The arguments that several commands share, and the pipeline that they all open."""

import datetime as dt
import re
from functools import partial
from pathlib import Path

import click

from positions_pipeline.config import load_settings
from positions_pipeline.model.calendar import month_end, utc_now
from positions_pipeline.model.stages import Stage
from positions_pipeline.pipeline import Pipeline


def _date(text: object) -> dt.date:
    try:
        return dt.date.fromisoformat(str(text))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a date like 2024-03-08") from None


def _only_one(context: click.Context, param: click.Parameter, given: tuple[str, ...]) -> str | None:
    if len(set(given)) > 1:
        raise click.BadParameter("give one portfolio, and run the command once for each")
    return given[0] if given else None


DAY = click.types.FuncParamType(_date)
DAY.name = "date"
STAGE = click.Choice([stage.value for stage in Stage])
FOLDER = click.Path(file_okay=False, path_type=Path)
date_argument = click.argument("date", type=DAY)
to_option = click.option("--to", "last", type=DAY, help="The last day of a range.")
# Left to itself, Click would take the last of several and say nothing.
portfolio_option = partial(click.option, "--portfolio", multiple=True, callback=_only_one)
_AS_OF = "What was published at this ISO time; without a zone, the calendar's."
as_of_option = click.option("--as-of", metavar="TIME", help=_AS_OF)
_STYLES, _FORMAT = click.Choice(["table", "csv", "json"]), "How to print the rows."
format_option = click.option("--format", "style", type=_STYLES, default="table", help=_FORMAT)


def open_pipeline() -> Pipeline:
    """Opens the configured pipeline until the command ends, and tidies up after any crashed run."""
    pipeline = click.get_current_context().with_resource(Pipeline(load_settings()))
    if pipeline.settings.is_demo:
        click.echo("This is demo data. Set POSITIONS_CONFIG to use your own feeds.", err=True)
    pipeline.folder.require_known_format()
    pipeline.recover()
    return pipeline


def days_between(
    pipeline: Pipeline, first: str, last: str, as_of: dt.datetime | None = None
) -> tuple[dt.date, dt.date]:
    """Reads two dates or months. A month that is not over ends at the latest day that has run."""
    start, end = (_date(re.sub(r"^\d{4}-\d\d$", r"\g<0>-01", each)) for each in (first, last))
    if str(end)[:-3] == last:
        end = min(month_end(end), max([end, *pipeline.calendar.runnable(as_of or utc_now())[-1:]]))
    return start, end
