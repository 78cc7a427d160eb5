"""Proposes a feed's settings for an unfamiliar file, and tests them by reading the file."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from positions_pipeline.errors import DeliveryError
from positions_pipeline.model.delivery import Part
from positions_pipeline.model.spelling import fold, tidy
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.settings.kinds import DATE_COLUMNS, NUMBER_COLUMNS, Kind, TransactionType
from positions_pipeline.sources.formats import detection
from positions_pipeline.sources.formats.file import File
from positions_pipeline.sources.formats.fixed_width import proposed_widths
from positions_pipeline.sources.formats.grid import Grid, cell_text, quoted
from positions_pipeline.sources.reading import dates, guessing, numbers
from positions_pipeline.sources.reading.currencies import is_only_a_label
from positions_pipeline.sources.reading.guessing import (
    GAP,
    WORDS,
    Guesser,
    could_be,
    fitting,
    plain,
)
from positions_pipeline.sources.reading.headers import Headers, has_holdings
from positions_pipeline.sources.reading.rows import Reading, read_part
from positions_pipeline.sources.reading.sides import side_columns

_DATE_LABEL = re.compile(
    r"(?:\w+ ){0,2}(?:as[ _]?(?:of|at)(?:_?date)?|per|period|stand|datum|date)\b", re.I
)
_NOT_THE_DAY = re.compile("inception|launch|auflage|generated|export|print", re.I)
# Longer text in the portfolio or benchmark column is a legal footer, not an id.
_LONGEST_ENTITY_ID = 40
# A portfolio's or benchmark's weights sum to about 1 as fractions, or about 100 as percents.
_MOST_AS_FRACTIONS = 10
# A price is rounded by less than this, and a bond with a week's interest is worth more.
_PRICE_ROUNDING = 0.0002
# What the user should check if the proposal has this column.
_TO_CHECK = {
    "exposure": "Check that `exposure` is a future's notional value.",
    "long_short": "Check that `long_short` is the side of the position.",
    "return": "Check `return_unit`, and `timing` if these are opening weights.",
    "currency": "Check that `currency` is that of `price`, and see `values_in`.",
    "amount": "Check that `amount` is the cash that moved after costs.",
    "settle_date": "If the holdings' cash leaves out trades until they settle, set "
    '`cash_basis = "settled"` under [positions].',
}


@dataclass
class Proposal:
    feed: Feed
    grid: Grid
    found: dict[str, int] = field(default_factory=dict)
    """Maps each pipeline column name to its position in the file's header."""
    keys: dict[str, Any] = field(default_factory=dict)
    unread: dict[str, str | list[str]] = field(default_factory=dict)
    """The columns not read from the file: "?" if the user must name the header, [] if ignored."""
    doubts: list[str] = field(default_factory=list)
    reading: Reading | None = None
    """The file as read with the proposed settings, or None if required columns were not found."""

    @property
    def columns(self) -> dict[str, Any]:
        mapped = {ours: " ".join(self.grid.header[n].split()) for ours, n in self.found.items()}
        known = self.feed.preset_columns
        return {n: name for n, name in mapped.items() if name not in known.get(n, ())} | self.unread


def propose_all(part: Part, kinds: list[str], build: Callable[..., Feed]) -> list[Proposal]:
    """Proposes each table with a usual name, such as "Trades", or else the file as it best fits.

    `build(kind, **keys)` gives a feed with these keys and those that the user has given.
    """
    feed = build(kinds[0])
    file = detection.opened(File(part.name, part.content, feed))
    part = replace(part, content=file.content)
    key, names = detection.tables(file)
    proposals = []
    for kind in kinds:
        (usual,) = WORDS["sections"].get(Guesser(build(kind)).group, [""])
        feeds = (build(kind, **{key: name}) for name in names if re.fullmatch(usual, plain(name)))
        proposals += [propose(part, each) for each in feeds if len(_grid(part, each))]
    if proposals:
        return proposals
    layouts: list[dict[str, Any]] = [{"records": name} for name in names if key == "records"]
    if detection.is_small_text(file):
        layouts = [{"widths": proposed_widths(file, Guesser(feed))}]
    layout = max(layouts, key=lambda keys: len(_guessed(part, build(kinds[0], **keys))), default={})
    first, last = build(kinds[0], **layout), build(kinds[-1], **layout)
    is_valued = _guessed(part, first).keys() & {"market_value", "weight"}
    is_booked = not is_valued and {"type", "amount"} <= _guessed(part, last).keys()
    return [propose(part, last if is_booked else first)]


def _guessed(part: Part, feed: Feed) -> dict[str, int]:
    draft = _Draft(feed, _grid(part, feed))
    draft.settle_columns()
    return draft.found


def propose(part: Part, feed: Feed) -> Proposal:
    """Proposes the settings for a file. `feed` has those that are known, such as the encoding."""
    keys = {key: value for key in ("section", "widths") if (value := getattr(feed, key))}
    grid = _grid(part, feed)
    if feed.kind == Kind.TRANSACTIONS and feed.section and not grid.has_margins:
        keys["signed"] = True  # activity statements and Flex files have signed amounts
        grid = _grid(part, feed.model_copy(update=keys))
    draft = _Draft(feed, grid, keys=keys | ({"records": grid.records} if grid.records else {}))
    draft.settle_columns()
    draft.settle_entity()
    draft.settle_decimal_mark()
    draft.settle_dates()
    if draft.mark_gaps():
        return draft
    rows = draft.read(part).rows
    if rows.is_empty():
        problem = "it has a header and no rows. Inspect a file that has some."
        raise File(part.name, part.content, feed).refuse(problem)
    if len(faults := rows["fault"].drop_nulls()):
        raise DeliveryError(f"{feed.name}: {faults[0]}")
    if has_holdings(feed):
        draft.settle_holdings(rows)
        draft.settle_interest(rows)
    elif feed.kind == Kind.TRANSACTIONS:
        draft.settle_types(rows)
    draft.doubts += [doubt for name, doubt in _TO_CHECK.items() if name in draft.found]
    draft.reading = draft.read(part)
    return draft


def _grid(part: Part, feed: Feed) -> Grid:
    # An XML file's account is proposed later, so its lack is no reason to refuse the file yet.
    feed = feed.model_copy(update={"columns": {feed.entity_column: [], **feed.columns}})
    return detection.read_grid(File(part.name, part.content, feed), Guesser(feed))


class _Draft(Proposal):
    def read(self, part: Part) -> Reading:
        columns: dict[str, Any] = {n: [] if to == GAP else to for n, to in self.columns.items()}
        keys = {**dict(self.feed), **self.keys, "types": {}, "columns": columns}
        return read_part(part, Feed.model_validate(keys))

    def values(self, position: int) -> list[str]:
        """Returns a column's distinct values, apart from blanks and the repeated header."""
        written = map(cell_text, self.grid.column(position).unique(maintain_order=True))
        return [v.strip() for v in written if tidy(v) and v != self.grid.header[position]]

    def mark_gaps(self) -> bool:
        """Marks each required column that was not found with "?". Returns True if there are any."""
        needs = Headers(self.feed).needs(self.found)
        gaps = ["name" if "name" in c else c[0] for c in needs if self.found.keys().isdisjoint(c)]
        for name in gaps:
            self.unread[name] = GAP
            self.doubts.append(f"No header looks like {name}. Name it: --column {name}=HEADER")
        return bool(gaps)

    def settle_columns(self) -> None:
        feed, header, guesser = self.feed, self.grid.header, Guesser(self.feed)
        self.found = found = guesser.match(header, lambda c, n: could_be(c, self.values(n)))
        position = found.pop("identifier", None)
        # Beside a ticker, a broker's "Code" marks a trade as opening or closing.
        if position is not None and not (plain(header[position]) == "code" and "ticker" in found):
            kind = guessing.kind_of_identifier(header[position], self.values(position))
            found.setdefault(kind, position)
        if "type" in guesser.patterns and "type" not in feed.columns:
            # A column headed "Type" may say Cash or Margin, so the values decide.
            free = [n for n in range(len(header)) if n not in found.values()]
            choices = [*fitting(header, guesser.patterns["type"]), *free]
            if typed := [n for n in choices if guessing.are_types(self.values(n))]:
                found["type"] = typed[0]
        if has_holdings(feed) and (sides := side_columns(self.grid, set(found.values()))):
            found.setdefault("long_short", sides[0])
        if re.search("%|pct|percent", self.columns.get("return", ""), re.I):
            self.keys["return_unit"] = "percent"
        # Beside "Price in CHF", a column of currencies does not say what the amounts are in.
        stated = re.search(r"\bin ([A-Z]{3})$", self.columns.get("price", ""))
        if stated and feed.kind == Kind.TRANSACTIONS and "currency" not in found:
            self.keys["currency"], self.unread["currency"] = stated[1], []

    def settle_entity(self) -> None:
        feed, grid = self.feed, self.grid
        if self.found.pop("entity", None) is None or feed.entity_column in self.found:
            return
        names = {
            n: [name for name in self.values(n) if len(name) < _LONGEST_ENTITY_ID]
            for n in fitting(grid.header, WORDS["every"]["entity"])
        }
        (position, entities), *others = names.items()
        is_grouped = len(entities) <= len(grid) / 2 or not has_holdings(feed) or grid.records
        if any(len(other) != len(entities) for _, other in others):
            choices = " or ".join(f"{quoted(grid.header[n])} ({len(names[n])})" for n in names)
            self.unread[feed.entity_column] = GAP
            self.doubts.append(f"Which column is the {feed.entity}: {choices}?")
        elif len(entities) > 1 and is_grouped:
            self.found[feed.entity_column] = position
        elif len(entities) == 1:
            mapping = f'{feed.entity_column} = "{grid.header[position].strip()}"'
            advice = f"If you do too, add {mapping}: a wrong file is then refused."
            self.doubts.append(f"The file calls its {feed.entity} {entities[0]!r}. {advice}")

    def settle_decimal_mark(self) -> None:
        amounts = [self.grid.column(n) for name, n in self.found.items() if name in NUMBER_COLUMNS]
        proven = {marks[0] for column in amounts if (marks := numbers.decimal_marks(column))}
        if len(proven) == 1:
            self.keys["decimal"] = proven.pop()
        elif any(numbers.first_ambiguous(column) is not None for column in amounts):
            self.keys["decimal"] = "."
            self.doubts.append("The numbers can be read two ways: check `decimal`.")

    def settle_dates(self) -> None:
        columns = [n for name, n in self.found.items() if name in DATE_COLUMNS]
        written = [value for n in columns for value in self.values(n) if dates.is_date(value)]
        is_undated = "as_of" in self.feed.declared.columns and "as_of" not in self.found
        if is_undated and (label := _date_label(self.grid.titles)):
            self.keys["as_of_label"] = label
            written.append(dates.after_label(self.grid.titles, [label]) or "")
        # Set `day_first` even if this date is unambiguous, since the vendor's 03/04 would not be.
        if numeric := [cell for cell in written if re.match(r"\d\d?[-/.]\d\d?[-/.]", cell)]:
            orders = [first for first in (True, False) if all(dates.parse_all(numeric, first))]
            is_continental = self.keys.get("decimal") == "," or "." in numeric[0]
            self.keys["day_first"] = orders[0] if len(orders) == 1 else is_continental
            if len(orders) != 1:
                self.doubts.append(f"{numeric[0]!r} does not show the order: check `day_first`.")

    def settle_holdings(self, rows: pl.DataFrame) -> None:
        # Some vendors list each security's own currency, but give its price in the fund's.
        typed = {column.name: column for column in rows if column.count()}
        heading = fold(self.columns.get("currency", "currency"))
        is_guess = "currency" not in self.feed.columns and heading != "currency"
        if is_guess and is_only_a_label(rows["currency"], typed, ~rows["excluded"]):
            del self.found["currency"]
            self.unread["currency"] = []
        if unvalued := int((rows["market_value"].is_null() & rows["weight"].is_null()).sum()):
            said = f"{unvalued} rows have no value or weight. If they are no holdings, `drop` them."
            self.doubts.append(said)
        entities_and_days = rows.n_unique([self.feed.entity_column, "as_of"])
        if float(rows["weight"].sum()) / entities_and_days > _MOST_AS_FRACTIONS:
            self.keys["weight_unit"] = "percent"

    def settle_interest(self, rows: pl.DataFrame) -> None:
        """Proposes `accrued_in_value` if bonds are worth their quantity times price, or more."""
        if not ("accrued" in self.found or {"coupon", "maturity"} <= self.found.keys()):
            return
        ratio = pl.col("market_value") / pl.col("quantity") / pl.col("price")
        excess = ratio / 10 ** ratio.log10().round() - 1  # a price may be per 100
        bonds = rows.filter((pl.col("coupon") > 0) | (pl.col("accrued") != 0))
        usual = bonds.select(excess.fill_nan(None).median()).item()
        verb = "Set" if usual is None else "Check"
        self.doubts.append(f"{verb} `accrued_in_value`: true if the values include interest.")
        self.keys |= {} if usual is None else {"accrued_in_value": usual > _PRICE_ROUNDING}

    def settle_types(self, rows: pl.DataFrame) -> None:
        words = set(rows["type"])
        columns = [self.found["type"], *fitting(self.grid.header, ["(security)?description|name"])]
        columns += [n for name, n in self.found.items() if name in ("ticker", "name", "isin")]
        texts = zip(*(map(cell_text, self.grid.column(n)) for n in columns), strict=True)
        described = ((word, *rest) for text, *rest in texts if (word := tidy(text) or "") in words)
        if types := guessing.proposed_types(dict.fromkeys(described)):
            self.keys["types"] = types
            self.doubts.append(f"Check `types`. Each is one of {', '.join(TransactionType)}.")
        kind = pl.col("type").cast(pl.String).replace({w: guessing.type_of(w) for w in words})
        # Where only one of the two has signs, the types give the other's direction.
        paid, sold = rows.filter(kind == "buy")["amount"], rows.filter(kind == "sell")["quantity"]
        if (paid < 0).any() and (sold < 0).any():
            self.keys["signed"] = True


def _date_label(titles: list[list[str]]) -> str | None:
    for cells in titles:
        line = " ".join(cells)
        for found in () if _NOT_THE_DAY.search(line) else _DATE_LABEL.finditer(line):
            if dates.after_label([cells], [found[0]]):
                return found[0]
    return None
