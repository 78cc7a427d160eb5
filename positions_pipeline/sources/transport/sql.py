"""Database sources. The result is delivered as Parquet, so it is kept and re-read like any file."""

import io
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from positions_pipeline.errors import SourceDownError, SourceRefusedError
from positions_pipeline.model.delivery import Part
from positions_pipeline.redaction import redact
from positions_pipeline.settings.feeds import PLACEHOLDER
from positions_pipeline.sources.formats.grid import cell_text
from positions_pipeline.sources.request import Request, require_within

_BATCH_ROWS = 50_000
_QUOTED_PLACEHOLDER = re.compile(rf"'?{PLACEHOLDER.pattern}'?")
# Drivers report these as operational errors, though no retry would help.
_PERMANENT = re.compile(
    "authentication|access denied|login failed|does not exist|no such|syntax", re.I
)


def run_query(request: Request) -> Part:
    feed = request.feed
    name = f"the query at {redact(feed.source)}"
    try:
        engine = sa.create_engine(feed.source, poolclass=sa.NullPool, connect_args=_limits(request))
        with engine.connect() as connection:
            result = connection.execution_options(yield_per=_BATCH_ROWS).execute(*_bind(request))
            names, batches = list(result.keys()), []
            for rows in result.partitions():
                batches.append([_as_text(column) for column in zip(*rows, strict=True)])
                size = sum(column.nbytes for batch in batches for column in batch)
                require_within(feed, "max_bytes", size, name)
    except (sa.exc.SQLAlchemyError, ImportError) as error:
        said = f"{feed.name}: {name}: {str(getattr(error, 'orig', error)).strip().splitlines()[0]}"
        if isinstance(error, sa.exc.OperationalError) and not _PERMANENT.search(said):
            raise SourceDownError(said) from None
        raise SourceRefusedError(f"{said}. Check `query`, `source` and its credential.") from None
    columns = [pa.chunked_array([b[n] for b in batches], pa.string()) for n in range(len(names))]
    content = io.BytesIO()
    pq.write_table(pa.table(columns, names), content)
    return Part(name, content.getvalue(), request.holder)


def _bind(request: Request) -> tuple[sa.TextClause, dict[str, Any]]:
    """Both :date and {date} become bound parameters; no value is ever pasted into the SQL."""
    values: dict[str, Any] = {"date": request.date, request.feed.holder: request.holder}
    if request.feed.source.startswith("sqlite"):
        values["date"] = request.date.isoformat()

    def parameter(found: re.Match[str]) -> str:
        name = f"value_{len(values)}"
        values[name] = format(request.date, found[2]) if found[2] else values[found[1]]
        return f"(:{name})"

    return sa.text(_QUOTED_PLACEHOLDER.sub(parameter, request.feed.query or "")), values


def _limits(request: Request) -> dict[str, Any]:
    seconds, url = request.feed.timeout_seconds, sa.make_url(request.feed.source)
    if url.get_backend_name() != "postgresql":
        return {}
    options = f"-c statement_timeout={int(seconds * 1000)} -c default_transaction_read_only=on"
    return {
        "connect_timeout": max(2, round(seconds)),
        "options": f"{url.query.get('options', '')} {options}",
    }


def _as_text(values: Sequence[Any]) -> pa.Array:
    return pa.array([cell_text(value) for value in values], pa.string())
