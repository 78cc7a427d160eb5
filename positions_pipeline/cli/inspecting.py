"""`positions inspect`."""

from pathlib import Path

import click


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--feed",
    "name",
    type=click.Choice(["positions", "constituents"]),
    default="positions",
    show_default=True,
    help="The feed to propose a block for.",
)
@click.option("--encoding", help="The file's encoding, if it is not UTF-8.")
@click.option("--sheet", help="The sheet, if a workbook has several tables.")
@click.option("--records", help="The dotted path to the records, if JSON has several lists.")
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="OURS=HEADER",
    help="A column that it does not guess, or guesses wrongly.",
)
def inspect(file: Path, name: str, columns: tuple[str, ...], **given: str | None) -> None:
    """Show how a vendor's file is read, and propose its feed block. The output is TOML."""
    import glob

    from positions_pipeline.cli.feed_block import as_toml
    from positions_pipeline.config import build_feed
    from positions_pipeline.model.delivery import Part
    from positions_pipeline.sources.reading.proposal import propose
    from positions_pipeline.sources.request import require_within

    keys = {key: value for key, value in given.items() if value}
    told = dict(column.partition("=")[::2] for column in columns)
    feed = build_feed(name, {"source": "inspected", "columns": told, **keys})
    require_within(feed, "max_bytes", file.stat().st_size, str(file))
    proposal = propose(Part(str(file), file.read_bytes()), feed)
    click.echo(as_toml(proposal, feed, {"source": glob.escape(str(file.absolute())), **keys}))
