"""Runs a feed's SQL query. The result becomes Parquet, to be stored and read like any file."""

import datetime as dt
import io
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from positions_pipeline.background import within
from positions_pipeline.errors import NotDeliveredError, SourceDownError, SourceRefusedError
from positions_pipeline.model.delivery import Part, Request, require_within, timed_out
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import PLACEHOLDER, Feed
from positions_pipeline.sources.formats.grid import cell_text

_BATCH_ROWS = 50_000
_TOKEN = re.compile(
    r"""(?P<inert>--[^\n]*|/\*.*?\*/|"[^"]*")"""
    r"|'(?P<text>(?:[^']|'')*)'"
    r"|(?P<braces>\{\w+(?::[^{}]*)?\})"
    r"|(?<![:\w]):(?P<name>date|portfolio|benchmark)\b",
    re.S,
)
# Drivers report these as operational errors, though no retry would help.
_PERMANENT = re.compile(
    "authentication|access denied|login failed|does not exist|no such|syntax|readonly"
    "|no password|pg_hba|unsupported startup",
    re.I,
)


def run_query(request: Request, zone: dt.tzinfo) -> Part:
    feed = request.feed
    name = f"the query at {redact(feed.source)}"
    try:
        # The second of grace lets a server's own timeout, which says more, come first.
        table = within(feed.timeout_seconds + 1, lambda: _table(request, zone, name))
    except TimeoutError:
        raise timed_out(feed, name) from None
    except (sa.exc.SQLAlchemyError, ImportError, ValueError) as error:
        cause = redact(str(getattr(error, "orig", error))).strip().partition("\n")[0]
        said = f"{feed.name}: {name}: {cause}"
        is_lost = getattr(error, "connection_invalidated", False)
        if is_lost or (isinstance(error, sa.exc.OperationalError) and not _PERMANENT.search(cause)):
            raise SourceDownError(said) from None
        raise SourceRefusedError(f"{said}. Check `query`, `source` and its credential.") from None
    content = io.BytesIO()
    pq.write_table(table, content)
    return Part(name, content.getvalue(), request.entity)


def _table(request: Request, zone: dt.tzinfo, name: str) -> pa.Table:
    feed, size, batches = request.feed, 0, []
    deadline = time.monotonic() + feed.timeout_seconds
    with _read_only(feed) as connection:
        result = connection.execution_options(stream_results=True).execute(*_bind(request))
        schema = pa.schema((heading, pa.string()) for heading in result.keys())  # noqa: SIM118
        for rows in result.partitions(_BATCH_ROWS):
            columns = [[_exact_text(v, feed, zone) for v in own] for own in zip(*rows, strict=True)]
            batches.append(pa.record_batch(columns, schema))
            size += batches[-1].nbytes
            require_within(feed, "max_bytes", size, name)
            if time.monotonic() > deadline:  # the server's timeout starts again with each batch
                raise TimeoutError
    return pa.Table.from_batches(batches, schema)


@contextmanager
def _read_only(feed: Feed) -> Iterator[sa.Connection]:
    url, seconds = sa.make_url(feed.source), feed.timeout_seconds
    backend = url.get_backend_name()
    is_file = backend == "sqlite" and url.database not in (None, "", ":memory:")
    if is_file and "uri" not in url.query and not Path(str(url.database)).exists():
        said = f"there is no database at {url.database}. Check `source`."
        raise NotDeliveredError(f"{feed.name}: {said}")  # connecting would create it
    # TCP keepalives detect a server that has disappeared, and so cannot time the query out itself.
    limits = dict.fromkeys(("connect_timeout", "keepalives_idle"), max(2, round(seconds)))
    arguments = limits if backend == "postgresql" else {}
    engine = sa.create_engine(feed.source, poolclass=sa.NullPool, connect_args=arguments)
    with engine.connect() as connection:
        if backend == "postgresql":
            # These settings apply to this transaction only. PgBouncer refuses start-up options, and
            # would pass connection-wide settings on to its other clients.
            connection.exec_driver_sql("set transaction read only")
            milliseconds = max(1, int(seconds * 1e3))
            connection.exec_driver_sql(f"set local statement_timeout = {milliseconds}")
        elif backend == "sqlite":
            connection.exec_driver_sql("pragma query_only = on")
        yield connection


def _bind(request: Request) -> tuple[sa.TextClause, dict[str, Any]]:
    """Makes each placeholder, such as :date or {date}, a bound parameter. No value is pasted in."""
    values: dict[str, Any] = {}

    def parameter(token: re.Match[str]) -> str:
        text = token["text"] or ""
        if token["inert"] or (token["text"] is not None and not PLACEHOLDER.search(text)):
            return re.sub(r"(?<![:\w\\]):(?=\w)", r"\\:", token[0])  # or SQLAlchemy would bind it
        # A string that holds a placeholder is bound as a whole.
        template = text.replace("''", "'") or token["braces"] or f"{{{token['name']}}}"
        is_date = template == "{date}" and not request.feed.source.startswith("sqlite")
        name = f"value_{len(values)}"
        values[name] = request.date if is_date else request.fill(template, str)
        return f" :{name} "  # spaced, since SQLAlchemy ignores a name followed by "::"

    return sa.text(_TOKEN.sub(parameter, request.feed.query or "")), values


def _exact_text(value: Any, feed: Feed, zone: dt.tzinfo) -> str:
    if isinstance(value, Decimal) and value.is_finite():
        # As in `cell_text`, a fraction gets an exponent, which no decimal comma can confuse.
        return str(int(value)) if value == int(value) else f"{value:f}e0"
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return bytes(value).decode(feed.encoding)
        except UnicodeError:
            return bytes(value).hex()
    if isinstance(value, dt.datetime) and value.tzinfo:
        # A date stored as a timestamp is midnight in its own zone or in UTC, and keeps that date.
        # Any other timestamp is converted to the calendar's time zone.
        midnights = (m for m in (value, value.astimezone(dt.UTC)) if m.time() == dt.time())
        return next(midnights, value.astimezone(zone)).replace(tzinfo=None).isoformat()
    return json.dumps(value, default=str) if isinstance(value, dict | list) else cell_text(value)
