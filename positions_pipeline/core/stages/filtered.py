"""The last step of `filtered`. Its others are in `universe` and `lots`, shared with `joined`."""

import pandas as pd

from positions_pipeline.core.columns import map_text, same_date
from positions_pipeline.core.contracts import SCHEMAS
from positions_pipeline.core.tables import conform
from positions_pipeline.model.day import Day
from positions_pipeline.model.stages import Stage


def assign_benchmarks(holdings: pd.DataFrame, day: Day) -> pd.DataFrame:
    columns = {
        **dict(holdings.items()),
        "as_of": same_date(day.date, len(holdings)),
        "benchmark_id": map_text(holdings["portfolio_id"], day.benchmark_of),
    }
    return conform(columns, SCHEMAS[Stage.FILTERED])
