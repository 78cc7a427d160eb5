"""One Arrow schema per asset. It drives what is written, validated and listed in the UI."""

import pyarrow as pa

from positions_pipeline.model.stages import Stage
from positions_pipeline.settings.feeds import AMOUNTS, DESCRIPTIONS

TEXT, NUMBER, DATE, COUNT = pa.string(), pa.float64(), pa.date32(), pa.int32()
UNCLASSIFIED = "Unclassified"
# These say where a row stood, not what it holds, so they stay out of the content hash.
PLACE = ("file", "row")


def _column(name: str, kind: pa.DataType, about: str, *, required: bool = False) -> pa.Field:
    return pa.field(name, kind, nullable=not required, metadata={"description": about})


def _required(name: str, kind: pa.DataType, about: str) -> pa.Field:
    return _column(name, kind, about, required=True)


_AS_OF = _required("as_of", DATE, "The trading day.")
_PORTFOLIO = _required("portfolio_id", TEXT, "The portfolio.")
_BENCHMARK = _required("benchmark_id", TEXT, "Its benchmark on that day.")
_HOLDING = [
    *(_column(name, TEXT, "As delivered.") for name in DESCRIPTIONS),
    *(_column(name, NUMBER, "As delivered; percents become fractions.") for name in AMOUNTS),
]
_SECURITY = [
    _required("security_id", TEXT, "The strongest identifier, unique within the day."),
    _column("ticker", TEXT, "The benchmark's spelling, where it holds the security."),
    _column("name", TEXT, "The security's name."),
    _required("sector", TEXT, "One sector for both sides."),
]
_WEIGHTS = [
    _required("portfolio_weight", NUMBER, "A fraction; 0 if the portfolio does not hold it."),
    _required("benchmark_weight", NUMBER, "A fraction; 0 if the benchmark does not hold it."),
]


def _delivered(holder: str) -> pa.Schema:
    return pa.schema(
        [
            _required("file", TEXT, "The delivered file or page."),
            _required("row", COUNT, "The row's number in it."),
            _column("requested_for", TEXT, f"The {holder} that the file was fetched for."),
            _required("copy", COUNT, "How many earlier rows are the same in every column."),
            _column("as_of", DATE, "The date that the delivery gives."),
            _column(f"{holder}_id", TEXT, f"The {holder}."),
            *_HOLDING,
        ]
    )


SCHEMAS = {
    Stage.FETCH_POSITIONS: _delivered("portfolio"),
    Stage.FETCH_CONSTITUENTS: _delivered("benchmark"),
    Stage.FILTERED: pa.schema([_AS_OF, _PORTFOLIO, _BENCHMARK, *_HOLDING]),
    Stage.JOINED: pa.schema(
        [
            _AS_OF,
            _PORTFOLIO,
            _BENCHMARK,
            *_SECURITY,
            _required("held_by", TEXT, "portfolio, benchmark or both."),
            *_WEIGHTS,
            _column("portfolio_price", NUMBER, "Market value / quantity, else the quoted price."),
            _column("portfolio_return", NUMBER, "The feed's own return, if it has one."),
        ]
    ),
    Stage.ATTRIBUTION_INPUT: pa.schema(
        [
            _required("from_date", DATE, "The calendar day after the previous close."),
            _required("thru_date", DATE, "The trading day."),
            _PORTFOLIO,
            _BENCHMARK,
            *_SECURITY,
            *_WEIGHTS,
            _required("portfolio_return", NUMBER, "A fraction, for the period."),
            _required("benchmark_return", NUMBER, "A fraction, for the period."),
            _required("return_source", TEXT, "feed, benchmark, price or none."),
        ]
    ),
}
