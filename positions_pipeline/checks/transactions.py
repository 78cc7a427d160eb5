"""Checks on delivered transactions. Their count is not checked, since a day with none is normal."""

import polars as pl

from positions_pipeline.books.selection import IS_HOLDING
from positions_pipeline.checks.candidate import Candidate, Judgement
from positions_pipeline.checks.presence import in_wrong_files
from positions_pipeline.checks.registry import check
from positions_pipeline.model.findings import Finding
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings.kinds import IDENTIFIERS


@check(Stage.FETCH_TRANSACTIONS, rank=2, advice="Ask for the right file.")
def all_present(candidate: Candidate) -> Judgement:
    """Every account's transactions have arrived and are readable, in the right account's file."""
    count = candidate.rows["reason"].null_count()
    return Judgement(f"{count:,} transactions.", [*in_wrong_files(candidate)], count)


@check(Stage.FETCH_TRANSACTIONS, rank=3, advice="Ask for a file that holds each transaction once.")
def no_duplicates(candidate: Candidate) -> Judgement:
    """No transaction is repeated under one id. Equal rows without one are separate transactions."""
    # One id may cover a trade and its fee, the fills of an order, or a batch of payments. If such
    # rows are an old and a new version of one transaction, the account does not roll forward.
    same = ("portfolio_id", "transaction_id", "cancels", "type", "quantity", "amount", *IDENTIFIERS)
    with_ids = candidate.rows.lazy().filter(IS_HOLDING).drop_nulls("transaction_id")
    rows = with_ids.group_by(same, maintain_order=True).agg(pl.first("file"), "row")
    repeated = rows.filter(pl.col("row").list.len() > 1).collect().to_dicts()
    said = "{file}, rows {row} of {portfolio_id} repeat the id {transaction_id}."
    findings = [Finding(said.format(**row), row["portfolio_id"]) for row in repeated]
    return Judgement("No transaction id is repeated.", findings, len(findings), (None, 0))
