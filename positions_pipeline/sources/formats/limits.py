"""Size limits that refuse a file which would take too long to read or exhaust the memory."""

from positions_pipeline.errors import DeliveryError
from positions_pipeline.settings.feeds import Feed
from positions_pipeline.sources.request import refusal

MIB = 1 << 20
# Lines that are not plain records are examined one by one, at about 10,000 a second.
MOST_ODD_LINES = 100_000
MOST_BLANK_LINES = 2_000_000
MOST_COLUMNS = 2_000
LONGEST_LINE_BYTES = 8 * MIB
# Workbooks and JSON are read cell by cell, at a few megabytes a second.
_SHARE = 64


def too_many_odd_lines(feed: Feed, file: str) -> DeliveryError:
    problem = (
        f"more than {MOST_ODD_LINES:,} lines are notes, totals or broken rows, or more than "
        f"{MOST_BLANK_LINES:,} are blank. Ask for a plain table."
    )
    return refusal(feed, file, problem)


def require_columns(feed: Feed, file: str, count: int) -> None:
    if count > MOST_COLUMNS:
        problem = f"it has {count:,} columns, and the limit is {MOST_COLUMNS:,}. Ask for fewer."
        raise refusal(feed, file, problem)


def require_share(feed: Feed, file: str, size: int, kind: str) -> None:
    """Refuses the file if `size` is more than 1/64 of the feed's `max_unpacked_bytes`.

    This lower limit is for formats that are slow to read, such as JSON and workbooks.
    """
    if size * _SHARE > feed.max_unpacked_bytes:
        problem = (
            f"this is past `max_unpacked_bytes` = {feed.max_unpacked_bytes:,}, of which {kind} may "
            f"take 1/{_SHARE}. Ask for plain CSV or Parquet, or raise that under [{feed.kind}]."
        )
        raise refusal(feed, file, problem)


def out_of_memory(feed: Feed, file: str) -> DeliveryError:
    problem = (
        "it is too large for the memory that this process may use. "
        "Ask for smaller files, or allow more memory (see `ulimit -v`)."
    )
    return refusal(feed, file, problem)
