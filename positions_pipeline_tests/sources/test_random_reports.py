"""Random holdings are written as a report, and read back. `REPORT_EXAMPLES` sets how many."""

import os
import random
import string
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from positions_pipeline.errors import DeliveryError
from positions_pipeline_tests.sources.reader import as_csv, as_xlsx, reading

EXAMPLES = int(os.environ.get("REPORT_EXAMPLES", "60"))
SEEDS = st.integers(0, 2**48)


@dataclass(frozen=True)
class Language:
    subtotal: str
    total: str
    account: str
    page: str
    sections: tuple[str, ...]
    notes: tuple[str, ...]
    is_known: bool = True
    """Whether the reader has its word for a total."""


LANGUAGES = [
    Language(
        "Sub Total",
        "Total",
        "Account: {}",
        "Page {} of {}",
        ("Equities", "Fixed Income", "FUNDS"),
        ("Prices are indicative, and may change.", "Values as at March 8, 2024", "Source: us"),
    ),
    Language(
        "Summe {}",
        "Gesamt",
        "Depot {}",
        "Seite {} von {}",
        ("Aktien", "Anleihen", "Fonds"),
        ("Alle Angaben ohne Gewähr; Kurse vom Vortag.", "Stand: 08.03.2024"),
    ),
    Language("小計", "合計", "{}", "- {} -", ("株式", "債券", "投資信託"), ("価格は参考値です。",)),
    Language(
        "{} kokku",
        "Kõik kokku",
        "Väärtpaberikonto: {}",
        "Lk {}/{}",
        ("Aktsiad", "Võlakirjad", "Fondid"),
        ("Hinnad on soovituslikud, mitte siduvad.", "Allikas: pank"),
        is_known=False,
    ),
    Language("", "", "Portfolio {}", "{}", ("Stocks", "Bonds", "Other"), ("* estimated",), False),
]
# The mark between thousands, and the decimal mark.
MARKS = [("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), ("\xa0", ",")]
NAMES = ["Alpha Inc", "Société, SA", 'The "Q" Co', "Total Return Ltd", "B;C|D", "三菱商事", "3M"]


@dataclass(frozen=True)
class Holding:
    account: str | None
    ticker: str
    name: str
    quantity: int
    cents: int


class Report:
    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.language = pick.choice(LANGUAGES)
        self.is_workbook = pick.random() < 0.2
        self.separator, self.line_end = pick.choice(",;\t|"), pick.choice(["\n", "\r\n"])
        self.marks, self.dress = pick.choice(MARKS), pick.choice(["{}", "${}", "{} EUR"])
        self.negative = pick.choice(["-{}", "({})", "{}-"])
        self.is_padded, self.sums_quantity = pick.random() < 0.6, pick.random() < 0.3
        self.page_length = pick.choice([None, None, 4, 9])
        self.has_total_on_top = pick.random() < 0.15
        self.columns = [
            "ticker",
            "market_value",
            *pick.sample(["name", "quantity"], pick.randint(0, 2)),
        ]
        pick.shuffle(self.columns)
        self.label_column = pick.choice([c for c in self.columns if c in ("ticker", "name")])
        # Without a word for it, a wrong total of longs and shorts looks like a small holding.
        self.has_shorts = self.language.is_known and pick.random() < 0.4
        self.accounts = pick.choice(
            [[None], [None], ["GROWTH", "A-1002", "VALUE"][: pick.randint(2, 3)]]
        )
        self.holdings = []
        self.lines = self._paged(self._body())

    def content(self, without=None):
        rows = [cells for cells, holding in self.lines if without is None or holding != without]
        if self.is_workbook:
            return as_xlsx(Holdings=rows)
        return as_csv(rows, delimiter=self.separator, lineterminator=self.line_end)

    def read(self, content):
        """The rows as tuples. A fault refuses the file, as it does by default."""
        rows = reading(content, decimal=self.marks[1]).rows
        for fault in rows["fault"].drop_nulls():
            raise DeliveryError(fault)
        return rows.select("portfolio_id", *self.columns).rows()

    def expected(self):
        return [
            (
                h.account,
                *(h.cents / 100 if c == "market_value" else getattr(h, c) for c in self.columns),
            )
            for h in self.holdings
        ]

    def is_plain_table_up_to(self, count):
        """Whether only holdings stand between the header and this many of them."""
        start = self.lines.index((self.columns, None)) + 1
        return all(holding for _, holding in self.lines[start : start + count])

    def _body(self):
        pick, language = self.random, self.language
        tickers = iter(
            {"".join(pick.choices(string.ascii_uppercase, k=2)) + str(n): 0 for n in range(99)}
        )
        self.titles = pick.sample([["Custody report"], ["Currency", "EUR"], []], pick.randint(0, 2))
        lines = [(title, None) for title in self.titles]
        for account in self.accounts:
            lines += [([language.account.format(account)], None)] if account else []
            lines.append((self.columns, None))
            own, body = [], []
            sections = pick.choice([[None], language.sections[: pick.randint(2, 3)]])
            for section in sections:
                rows = [
                    self._holding(account, next(tickers))
                    for _ in range(pick.randint(1 if section else 3, 6))
                ]
                own += rows
                body += [self._text(section)] if section else []
                for row in rows:
                    body.append((self._cells(row.ticker, row.name, row.quantity, row.cents), row))
                    body += (
                        [self._text(pick.choice(language.notes))] if pick.random() < 0.05 else []
                    )
                body += [self._total(language.subtotal.format(section), rows)] if section else []
                body += [([], None)] * (pick.random() < 0.3)
            total = self._total(language.total, own)
            is_on_top = self.has_total_on_top = (
                self.has_total_on_top and language.is_known and not account
            )
            lines += [total, *body] if is_on_top else [*body, total]
            self.holdings += own
        return lines + [self._text(note) for note in language.notes if pick.random() < 0.4]

    def _paged(self, lines):
        """A page ends in its number, and the next starts with the titles and the header again."""
        if not self.page_length:
            return lines
        held = [n for n, (_, holding) in enumerate(lines) if holding and lines[n - 1][1]]
        breaks = held[self.page_length - 1 :: self.page_length]
        paged = []
        for n, line in enumerate([*lines, None]):
            if n in breaks or line is None:
                number = breaks.index(n) + 1 if line else len(breaks) + 1
                paged.append(self._text(self.language.page.format(number, len(breaks) + 1), False))
                paged += (
                    [*((title, None) for title in self.titles), (self.columns, None)]
                    if line
                    else []
                )
            paged += [line] if line else []
        return paged if breaks else lines

    def _holding(self, account, ticker):
        pick = self.random
        sign = -1 if self.has_shorts and pick.random() < 0.2 else 1
        cents = sign * pick.randint(10_000, 10 ** pick.randint(6, 10))
        return Holding(account, ticker, pick.choice(NAMES), sign * pick.randint(1, 50_000), cents)

    def _total(self, label, rows):
        quantity = sum(row.quantity for row in rows) if self.sums_quantity else None
        cells = self._cells("", "", quantity, sum(row.cents for row in rows))
        cells[self.columns.index(self.label_column)] = label
        is_short = not self.is_padded and not self.is_workbook and self.language.is_known
        return [cell for cell in cells if cell != ""] if is_short else cells, None

    def _text(self, text, is_in_label_column=True):
        if not self.is_padded and not self.is_workbook:
            return [text], None
        place = self.label_column if is_in_label_column else self.random.choice(self.columns)
        return [text if column == place else "" for column in self.columns], None

    def _cells(self, ticker, name, quantity, cents):
        cells = {
            "ticker": ticker,
            "name": name,
            "market_value": self._number(cents / 100, 2, self.dress),
        }
        cells["quantity"] = "" if quantity is None else self._number(quantity, 0, "{}")
        return [cells[column] for column in self.columns]

    def _number(self, amount, places, dress):
        if self.is_workbook:
            return amount
        digits = f"{abs(amount):,.{places}f}".translate(
            str.maketrans(dict(zip(",.", self.marks, strict=True)))
        )
        return dress.format(self.negative.format(digits) if amount < 0 else digits)


@settings(max_examples=EXAMPLES)
@given(SEEDS)
def test_a_report_reads_back_as_its_holdings(seed):
    report = Report(seed)
    assert report.read(report.content()) == report.expected()


@settings(max_examples=EXAMPLES)
@given(SEEDS)
def test_a_report_that_lost_a_row_and_kept_its_total_is_refused(seed):
    report = Report(seed)
    with pytest.raises(DeliveryError):
        report.read(report.content(without=report.random.choice(report.holdings)))


@settings(max_examples=EXAMPLES)
@given(SEEDS)
def test_a_report_that_is_cut_at_any_byte_is_refused_or_has_no_wrong_row(seed):
    """What is left can be a whole, shorter file; and a plain table may end without a line break."""
    report = Report(seed)
    content, expected = report.content(), report.expected()
    cut = content[: report.random.randrange(len(content))]
    try:
        rows = report.read(cut)
    except DeliveryError:
        return
    if len({row[0] for row in rows}) == 1:  # one table's title does not name its entity
        rows = [(expected[0][0], *row[1:]) for row in rows]
    if report.is_plain_table_up_to(len(rows)) and not cut.endswith((b"\n", b"\r")):
        rows = rows[:-1]
    assert rows == expected[: len(rows)]
    assert not (report.has_total_on_top and rows) or rows == expected
