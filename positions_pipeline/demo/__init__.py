"""Made-up feeds, and the configuration that runs when no other is named."""

import datetime as dt
import os
from typing import Any

BENCHMARK = "DEMO500"
PORTFOLIOS = ("BALANCED", "GROWTH", "INCOME")


def built_in_configuration(today: dt.date) -> dict[str, Any]:
    return {
        "calendar": "XNYS",
        "start": dt.date(today.year - 1, 1, 1),
        "store": os.environ.get("POSITIONS_STORE") or ".positions",
        "portfolios": dict.fromkeys(PORTFOLIOS, BENCHMARK),
        "positions": {"source": "demo://positions", "timing": "open"},
        "constituents": {"source": "demo://constituents", "timing": "open"},
        # Any day can be run by hand, but the sensors look at the last few only.
        "monitor": {"watch_from": today - dt.timedelta(days=7), "catch_up_days": 3},
    }
