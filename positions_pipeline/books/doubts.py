"""Puts the rules of `witnesses` to each ledger, and words what they find as doubts.

The checks then weigh the doubts. The limits that are used here are set under `[checks]`.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import polars as pl

from positions_pipeline.books import guesses, witnesses
from positions_pipeline.books.actions import events_of
from positions_pipeline.books.evidence import with_evidence
from positions_pipeline.books.kinds import IS_MONEY
from positions_pipeline.books.ledger import Ledger
from positions_pipeline.books.listings import labelled
from positions_pipeline.books.period import Period
from positions_pipeline.books.positions import KEY, V0, V1
from positions_pipeline.books.witnesses import FOR_MESSAGES
from positions_pipeline.model.findings import Finding, about, stake
from positions_pipeline.model.tables import attach
from positions_pipeline.model.wording import FINDINGS_SHOWN, listed

_SECURITY, _WEIGHT, _SOURCE = pl.col("security"), pl.col("weight"), pl.col("return_source")
_PLAUSIBLE, _AGREE = "plausible_returns", "prices_agree"
_NAMES_SHOWN = 5


class Examiner:
    """Questions the benchmarks' ledger and the portfolios'. Each is a witness of the other."""

    def __init__(self, benchmarks: Sequence[Ledger], listed: pl.DataFrame, period: Period) -> None:
        day, limit = period.day, period.day.settings.limit
        self._securities, self._actions, self._day = period.securities, period.actions, day
        self._min_split = limit(_PLAUSIBLE, "min_split", guesses.MIN_SPLIT)
        self._max_weight = limit("priced", "max_weight", guesses.MAX_UNPRICED_WEIGHT)
        self._rules = {
            _PLAUSIBLE: [
                *witnesses.value_and_price(has_rates=bool(day.settings.fx)),
                *witnesses.holdings_and_cash(self._min_split),
                *witnesses.prices_alone(limit(_PLAUSIBLE, "max_fall", guesses.MAX_FALL)),
                *witnesses.gain_and_base(),
            ],
            _AGREE: witnesses.two_prices(limit(_AGREE, "max_gap", guesses.AGREEING_RETURNS)),
        }
        worked = (ledger for ledger in benchmarks if not ledger.is_stated)
        self._benchmarks = [with_evidence(ledger, self._min_split) for ledger in worked]
        suspects = (rows.filter("is_like_a_split")["security"] for rows in self._benchmarks)
        self._like_a_split, self._listed_before = list(chain(*suspects)), list[int]()
        if len(summary := period.actions.summary):
            before = events_of(listed.filter(ex_date=day.last_close), period.securities)
            self._listed_before.extend(before.join(summary, ["security", "dividend"])["security"])
        self._confirmed: set[int] = set()
        self._borrowing: list[pl.DataFrame] = []
        self._findings: list[Finding] = []

    def examined(self, portfolios: Ledger) -> Ledger:
        if portfolios.is_stated:
            return portfolios
        agrees = pl.col("agrees_with_benchmark")
        rows = with_evidence(portfolios, self._min_split).with_columns(
            is_confirmed=agrees | pl.col("agrees_with_file"),
            is_unsplit_elsewhere=agrees & ~_SECURITY.is_in(self._like_a_split),
        )
        self._confirmed.update(rows["security"].filter(rows["agrees_with_benchmark"]).unique())
        is_borrowed = rows["return_source"] == "benchmark"
        self._borrowing.append(rows.select(*KEY, "weight").filter(is_borrowed))
        self._question(rows, "portfolio_id")
        self._findings += _standing_still(rows)
        return portfolios

    def findings(self) -> list[Finding]:
        """Questions the benchmarks, after every portfolio, and returns all the doubts."""
        is_confirmed = _SECURITY.is_in(list(self._confirmed)) | pl.col("agrees_with_file")
        for rows in self._benchmarks:
            rows = rows.with_columns(is_confirmed=is_confirmed, is_unsplit_elsewhere=False)
            doubtful = self._question(rows, "benchmark_id")[_PLAUSIBLE]
            # A portfolio that takes its benchmark's return takes the doubt about it too.
            for borrowing in self._borrowing if len(doubtful) else ():
                theirs = doubtful.unique("security", keep="first").drop("account", "weight")
                at_stake = (_WEIGHT * pl.col("at_stake") / V0).abs()
                borrowed = theirs.join(borrowing, "security").with_columns(stake=at_stake)
                self._findings += self._worded(borrowed, _PLAUSIBLE, "portfolio_id")
        return self._findings

    def _question(self, rows: pl.DataFrame, column: str) -> Mapping[str, pl.DataFrame]:
        rows = rows.with_columns(was_listed_before=_SECURITY.is_in(self._listed_before))
        doubtful = {check: _doubtful(rows, rules) for check, rules in self._rules.items()}
        for check, found in doubtful.items():
            self._findings += self._worded(found, check, column) if len(found) else ()
        self._findings += [*self._unpriced(rows, column), *self._faulty_actions(rows, column)]
        return doubtful

    def _worded(self, rows: pl.DataFrame, check: str, column: str) -> Iterator[Finding]:
        """Words each account's largest doubts under each rule, and adds up the other stakes."""
        rules, at_stake = self._rules[check], pl.col("stake")
        rows = rows.filter(at_stake > 0, at_stake.is_finite())
        rows = rows.sort("account", -at_stake, "security")
        is_shown = pl.int_range(pl.len()).over("account", "rule") < FINDINGS_SHOWN
        shown = labelled(rows.filter(is_shown), self._securities).with_columns(**FOR_MESSAGES)
        for row in shown.with_columns(pl.col(pl.Float64).fill_null(float("nan"))).to_dicts():
            rule = rules[row["rule"]]
            said = f"{row['label']} in {row['account']} {rule.text.format(**row)}"
            details = {"security": row["security_id"], "stake_bp": stake(row["stake"], 1)}
            yield about(column, row["account"], said, check=check, advice=rule.advice, **details)
        rest = rows.filter(~is_shown).group_by("account", "rule", maintain_order=True)
        for account, number, count, part in rest.agg(pl.len(), at_stake.sum()).rows():
            said = f"{count:,} more holdings of {account} are in the same doubt."
            advice = rules[number].advice
            yield about(column, account, said, check=check, stake_bp=stake(part, 1), advice=advice)

    def _unpriced(self, rows: pl.DataFrame, column: str) -> Iterator[Finding]:
        is_moved_blind = pl.col("closing_price").is_null() & (pl.col("transferred") != 0)
        unpriced = rows.filter((_SOURCE == "none") | is_moved_blind, V0 != 0, ~IS_MONEY)
        if unpriced.is_empty():
            return
        # A holding that is gone was sold if the money is still in the account.
        # Otherwise its whole value may have been lost.
        gone = pl.when(V1 == 0).then(V0).sum().over("account")
        was_sold = pl.max_horizontal(pl.col("unexplained", "unexplained_beyond") / gone) > -0.5
        is_known = pl.col("has_values") & ~pl.col("is_booked") & ((V1 != 0) | ~was_sold)
        at_stake = pl.when(is_known).then(V1 - V0).otherwise(V0 * guesses.UNKNOWN_MOVE)
        by_account = (
            labelled(unpriced, self._securities)
            .with_columns(_WEIGHT.abs(), at_stake=(at_stake / pl.col("base")).abs())
            .sort("account", -_WEIGHT, "security")
            .group_by("account", maintain_order=True)
            .agg("label", pl.first("security", "security_id"), pl.sum("weight", "at_stake"))
        )
        newcomers = self._securities.join(rows.filter(V0 != 0), "security", "anti")
        for account, labels, largest, code, share, part in by_account.rows():
            if part and max(share, part) > self._max_weight:
                said = f"{share:.2%} of {account} has no return: {listed(labels, _NAMES_SHOWN)}."
                advice = _renamed(self._securities.row(largest, named=True), newcomers)
                details = {"security": code, "stake_bp": stake(part, 1), "advice": advice}
                yield about(column, account, said, check="priced", **details)

    def _faulty_actions(self, rows: pl.DataFrame, column: str) -> Iterator[Finding]:
        """Yields a fault for each account that holds a security whose action cannot be applied."""
        if self._actions.events.is_empty():
            return
        held = rows.select(KEY).filter(rows.select((V0 != 0) & (_SOURCE != "feed")).to_series())
        priced = rows.select("account", price="closing_price", received="security")
        events = held.join(self._actions.events.drop_nulls("receives"), "security")
        lacks = (
            pl.when(pl.col("ratio").is_null())
            .then(pl.lit("has no `ratio`. Add how many shares are received."))
            .when(pl.col("price").is_null())
            .then(pl.lit(f"has no price on {self._day}. List it in a [prices] file."))
        )
        fault = pl.format("{}, row {}: {} {}", "file", "row", "receives", lacks)
        faults = [
            held.join(self._actions.summary, "security").select(*KEY, "fault"),
            attach(events, priced, ["account", "received"]).select(*KEY, fault=fault),
        ]
        first = pl.concat(faults).drop_nulls().sort(KEY).unique("account", keep="first")
        for row in labelled(first, self._securities).to_dicts():
            said = f"corporate_actions: for {row['label']}, {row['fault']}"
            yield about(column, row["account"], said, security=row["security_id"])


def _doubtful(rows: pl.DataFrame, rules: Sequence[witnesses.Rule]) -> pl.DataFrame:
    """Returns the rows that meet a rule, each with the first such `rule` and its `stake`."""
    met = rows.with_columns(rule=pl.coalesce(pl.when(r.test).then(n) for n, r in enumerate(rules)))
    if met["rule"].null_count() == len(met):
        return met.clear()
    at_stake = pl.coalesce(pl.when(rule=n).then(each.at_stake) for n, each in enumerate(rules))
    met = met.with_columns(at_stake=at_stake).drop_nulls("rule")
    return met.with_columns(stake=(pl.col("at_stake") / pl.col("base")).abs())


def _standing_still(rows: pl.DataFrame) -> Iterator[Finding]:
    """Yields a doubt for each portfolio in which nothing changed while its benchmark moved."""
    is_priced = (_SOURCE == "price") & ~IS_MONEY & pl.col("their_return").ne_missing(0)
    has_changed, share = (V0 != V1) | pl.col("has_no_close"), pl.col("share")
    priced_weight = pl.when(is_priced).then(_WEIGHT.abs())
    rows = rows.select("account", "their_total", has_changed=has_changed, share=priced_weight)
    is_still = ~pl.col("has_changed").any() & (share.count() > 1)
    accounts = rows.group_by("account").agg(pl.first("their_total"), share.sum(), is_still=is_still)
    still = accounts.filter("is_still", pl.col("their_total").abs() > guesses.VALUE_AND_PRICE)
    for account, move, weight, _ in still.sort("account").rows():
        said = f"No value in {account} has changed, and its benchmark moved {move:+.2%}."
        advice = "Ask for the day's own file."
        yield Finding(said, account, check=_AGREE, stake_bp=stake(weight, move), advice=advice)


def _renamed(old: Mapping[str, str | None], newcomers: pl.DataFrame) -> str | None:
    """Returns advice if a new security has the name or ticker of this unpriced one."""
    is_alike = (pl.col(name) == old[name] for name in ("name", "ticker") if old[name])
    for new in newcomers.filter(pl.any_horizontal(False, *is_alike)).to_dicts():
        for kind in ("isin", "cusip", "sedol", "ticker"):
            if old[kind] and new[kind] and old[kind] != new[kind] and not old["mapped_id"]:
                return (
                    f"If {old[kind]} has become {new[kind]}, add two rows to a [securities] "
                    f"file with the columns `security_id,{kind}`: `{new[kind]},{old[kind]}` and "
                    f"`{new[kind]},{new[kind]}`. Otherwise list its price in a [prices] file."
                )
    return None
