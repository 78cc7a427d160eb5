"""Parses and checks a file's numeric columns, converting percents to fractions."""

import polars as pl

from positions_pipeline.settings.kinds import NUMBER_COLUMNS
from positions_pipeline.sources.formats.grid import NO_SAVED_RESULT
from positions_pipeline.sources.reading import numbers
from positions_pipeline.sources.reading.cells import NOT_CALCULATED, Cells
from positions_pipeline.sources.reading.headers import is_incidental

NOT_A_NUMBER = "is not a number. Ask for a corrected file, or set `decimal`."
_SIZES = ("rate", "unit", "level")
_NOT_POSITIVE = {
    "split": "is not a split. Write 2 or 2:1.",
    "ratio": "is not a ratio. Write 0.5 or 1:2.",
    **{n: f"is not a {n}: it must be above 0. Ask for a corrected file." for n in _SIZES},
}
# Each column of fractions, and the key that says whether the file writes them as percents.
_FRACTIONS = {"weight": "weight_unit", "return": "return_unit", "gross": "return_unit"}
_PERCENT_OF_PAR = 0.01


def parse_amounts(cells: Cells) -> dict[str, pl.Series]:
    """Fills `cells.parsed`, and returns the columns that can tell records from titles and notes."""
    written = {name: _written(cells, name) for name in cells.columns if name in NUMBER_COLUMNS}
    for name, mark in _decimal_marks(cells, written).items():
        cells.parsed[name] = _in_fractions(cells, name, numbers.parse(written[name], mark))
    return {n: p.values for n, p in cells.parsed.items() if not is_incidental(cells.feed, n)}


def checked_amounts(cells: Cells, is_record: pl.Series) -> dict[str, pl.Series]:
    """Returns the numeric columns, with each bad cell recorded as a fault and set to null."""
    amounts = {n: _checked(cells, n) for n in cells.parsed if not _is_label(cells, n, is_record)}
    # A broker may fill a column with zeros when it has no such figure.
    is_spare = "weight" not in cells.feed.columns and "market_value" in amounts
    if is_spare and "weight" in amounts and (amounts["weight"] == 0).all():
        del amounts["weight"]
    if "price" in amounts and (of_par := cells.parsed["price"].is_percent).any():
        multiplier = pl.coalesce(amounts.get("multiplier"), pl.when(of_par).then(_PERCENT_OF_PAR))
        amounts["multiplier"] = pl.select(multiplier).to_series()
    return amounts


def _written(cells: Cells, name: str) -> pl.Series:
    column = cells.column(name)
    if column.dtype == pl.Float64:
        return column
    column = column.cast(pl.String)
    if name in ("split", "ratio"):
        ratios = {cell: numbers.split_ratio(cell) for cell in column.drop_nulls().unique()}
        return column.replace({cell: f"{ratio:.17e}" for cell, ratio in ratios.items() if ratio})
    return column


def _decimal_marks(cells: Cells, written: dict[str, pl.Series]) -> dict[str, str]:
    """Unless `decimal` is set, a column's own cells show its mark, or else the other columns do."""
    if cells.feed.decimal:
        return dict.fromkeys(written, cells.feed.decimal)
    found = {name: numbers.decimal_marks(column) for name, column in written.items()}
    proven = {marks[0] for marks in found.values() if marks}
    for name, marks in found.items():
        if marks or len(proven) == 1:
            continue
        if (index := numbers.first_ambiguous(written[name])) is not None:
            problem = 'can be read two ways. Set `decimal = "."` or `decimal = ","`.'
            raise cells.refuse_cell(index, name, problem)
    return {name: marks[0] if marks else max(proven, default=".") for name, marks in found.items()}


def _in_fractions(cells: Cells, name: str, parsed: numbers.Parsed) -> numbers.Parsed:
    if name not in _FRACTIONS:
        return parsed
    values, is_percent = parsed.values, parsed.is_percent
    if getattr(cells.feed, _FRACTIONS[name]) == "percent":
        return parsed._replace(values=values / 100)
    if is_percent.any():
        return parsed._replace(values=(values / 100).zip_with(is_percent, values))
    return parsed


def _is_label(cells: Cells, name: str, is_record: pl.Series) -> bool:
    """True if the column `name` holds only words, percents, zeros or blanks, and no amounts."""
    if not is_incidental(cells.feed, name):
        return False
    values, is_unreadable, is_percent = (each.filter(is_record) for each in cells.parsed[name][:3])
    has_amounts = (values.filter(~is_percent) != 0).any()
    # A spreadsheet error, an uncalculated formula or "per 100" is a bad amount, not a label.
    lost = "100|^[=#][^N]" if name == "unit" else "^[=#][^N]"
    if is_unreadable.any() and cells.column(name).cast(pl.String).str.contains(lost).any():
        return False
    return not has_amounts and (is_unreadable.any() or is_percent.any() or values.count() == 0)


def _checked(cells: Cells, name: str) -> pl.Series:
    values, is_unreadable, is_percent, _ = cells.parsed[name]

    def without(is_bad: pl.Series, problem: str) -> pl.Series:
        cells.flag(is_bad, name, problem)
        return values.set(is_bad.fill_null(False), None) if is_bad.any() else values

    if is_unreadable.any():
        cells.flag(cells.column(name).cast(pl.String) == NO_SAVED_RESULT, name, NOT_CALCULATED)
    cells.flag(is_unreadable, name, NOT_A_NUMBER)
    if name not in (*_FRACTIONS, "price"):
        values = without(is_percent, NOT_A_NUMBER)
    if name in ("return", "gross"):
        advice = 'If these are percents, set `return_unit = "percent"`.'
        return without(values < -1, f"is a loss of more than 100%. {advice}")
    return without(values <= 0, _NOT_POSITIVE[name]) if name in _NOT_POSITIVE else values
