"""The rival: the same table from one script, with no checks, intermediates or history."""

import pandas as pd

KEYS = ["portfolio_id", "security_id"]
lots, members = pd.read_csv("lots.csv"), pd.read_csv("members.csv")
ours = lots.groupby(KEYS, sort=False).agg({"market_value": "sum", "return": "first"}).reset_index()
ours["weight"] = ours.pop("market_value").pipe(
    lambda v: v / v.groupby(ours.portfolio_id).transform("sum")
)
theirs = pd.DataFrame({"portfolio_id": ours.portfolio_id.unique()}).merge(members, how="cross")
table = ours.merge(theirs, "outer", KEYS, suffixes=("_portfolio", "_benchmark"))
table.fillna({"sector": "Unclassified"}).fillna(0).to_parquet("fused.parquet")
