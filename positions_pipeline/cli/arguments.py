"""The arguments that several commands share, and the pipeline that they all open."""

import datetime as dt
from typing import TYPE_CHECKING, Any

import click

from positions_pipeline.errors import UsageError
from positions_pipeline.model.stages import Stage

if TYPE_CHECKING:
    from positions_pipeline.pipeline import Pipeline


class _Date(click.ParamType[dt.date]):
    name = "date"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> dt.date:
        try:
            return dt.date.fromisoformat(str(value))
        except ValueError:
            self.fail(f"{value!r} is not a date like 2024-03-08", param, ctx)


def _not_blank(context: click.Context, param: click.Parameter, value: str) -> str:
    if not value.strip():
        raise click.BadParameter("say why; it goes on the record")
    return value.strip()


DATE = _Date()
STAGE = click.Choice([stage.value for stage in Stage])
to_option = click.option("--to", "last", type=DATE, help="The last day of a range.")
reason_option = click.option(
    "--reason", required=True, callback=_not_blank, help="Why, for the record."
)
format_option = click.option(
    "--format",
    "style",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    show_default=True,
    help="How to print the rows.",
)


def open_pipeline(*, reconcile: bool = True) -> "Pipeline":
    """It is closed with the command. Whatever a crash left half recorded is settled first."""
    from positions_pipeline.config import load_settings
    from positions_pipeline.pipeline import Pipeline

    pipeline = click.get_current_context().with_resource(Pipeline(load_settings()))
    if pipeline.settings.is_demo:
        click.echo("This is demo data. Set POSITIONS_CONFIG to use your own feeds.", err=True)
    if reconcile:
        pipeline.folder.require_known_format()
        pipeline.reconcile()
    return pipeline


def trading_days(
    pipeline: "Pipeline", first: dt.date, last: dt.date | None = None
) -> list[dt.date]:
    settings = pipeline.settings
    if last and last < first:
        raise UsageError(f"--to {last} is before {first}.")
    if days := pipeline.calendar.between(first, last or first):
        return days
    span = f"from {settings.start}" + ("" if settings.end == dt.date.max else f" to {settings.end}")
    asked = f"{first} to {last} holds no" if last else f"{first} is not a"
    raise UsageError(
        f"{asked} trading day of this pipeline, which follows {settings.calendar} {span}."
    )
