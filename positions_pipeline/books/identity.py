"""Decides which listings are the same security: within a feed, across feeds and across days.

A listing is one source's description of a security: its identifiers, name and price. For speed, the
loops here run over distinct listings, never over rows.
"""

import datetime as dt
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from positions_pipeline.books import currencies
from positions_pipeline.model import spelling
from positions_pipeline.settings.kinds import Kind

# Lots of one security have the same price, apart from rounding or a second pricing source.
SAME_FEED_PRICE_RATIO = 1.05
# Two vendors may differ in currency or by a day, so only a gross difference separates them.
_OTHER_FEED_PRICE_RATIO = 2.0
_AGREEING_PRICE_RATIO = 1.01
# An option or a bond may be delivered under the ticker of the company's share.
_NO_SHARES = {"option", "future", "forward", "bond"}
# A pending line or an option may be delivered under any identifier of the share, and is not it.
_KEPT_APART = {"cash", "accrual", "option"}
# The places among a listing's keys, after the id, the ISIN, the CUSIP and the SEDOL.
_TICKER, _NAME = 4, 5
_NO_KEY = frozenset[str]()


class Listing(NamedTuple):
    """A security's identifiers, name and price, as one source (such as a feed) gives them."""

    security_id: str | None = None
    isin: str | None = None
    cusip: str | None = None
    sedol: str | None = None
    ticker: str | None = None
    exchange: str | None = None
    name: str | None = None
    sector: str | None = None
    asset_class: str | None = None
    currency: str | None = None
    value_currency: str | None = None
    variant: str | None = None
    kind: str | None = None
    """Null if the source, such as a transaction, does not decide it."""
    classes: str | None = None
    coupon: float | None = None
    maturity: dt.date | None = None
    frequency: float | None = None
    day_count: str | None = None
    unit_value: float | None = None
    """Value / quantity, in `value_currency`."""
    quote: float | None = None
    """The quoted price, in `currency`."""
    source: str = ""


@dataclass(slots=True, eq=False)
class _Security:
    members: list[int]
    keys: list[frozenset[str]]
    sources: set[str]
    exchange: str | None
    market: str | None
    name: str | None
    variants: dict[str, str]
    """For each source, what tells this security from others that it lists under one identifier."""
    description: Listing


def resolve(listings: Sequence[Listing], *, one_per_source: bool = False) -> list[list[int]]:
    """Returns the indexes of the `listings` that mean each security, in order of first appearance.

    `one_per_source` is for matching one day with another: prices may then differ, and two listings
    of one source are never merged.
    """
    return _Resolver(listings, one_per_source).run()


def merge(listings: Sequence[Listing]) -> Listing:
    """Merges descriptions of one security, taking each field from the first that has it."""
    first, *others = listings
    for other in others:
        fields = [b if a is None else a for a, b in zip(first, other, strict=True)]
        merged = Listing._make(fields)
        # A price goes with its own currency.
        if first.unit_value is None and other.unit_value is not None:
            merged = merged._replace(value_currency=other.value_currency)
        if first.quote is None and other.quote is not None:
            merged = merged._replace(currency=other.currency or first.currency)
        # A share is what a security is when nothing says more.
        if first.kind == "share" and other.kind:
            merged = merged._replace(kind=other.kind)
        # A whole CUSIP is worth more than one that has lost digits.
        if len(spelling.code(other.cusip) or "") > len(spelling.code(merged.cusip) or ""):
            merged = merged._replace(cusip=other.cusip)
        first = merged
    return first


def labels(securities: Sequence[Listing]) -> list[str]:
    """Names each security by its strongest identifier, with what else makes the label unique."""
    found = [_label(security) for security in securities]
    proper = {label for label, each in zip(found, securities, strict=True) if not _apart_as(each)}
    found = [
        f"{label} ({each.kind})" if label in proper and _apart_as(each) else label
        for label, each in zip(found, securities, strict=True)
    ]
    for detail in ("exchange", "name", "currency"):
        counts = Counter(found)
        extras = [getattr(security, detail) for security in securities]
        found = [
            f"{label} ({extra})" if counts[label] > 1 and extra and extra != label else label
            for label, extra in zip(found, extras, strict=True)
        ]
    taken: set[str] = set()
    for index, stem in enumerate(found):
        number = 1
        while found[index] in taken:
            number += 1
            found[index] = f"{stem} #{number}"
        taken.add(found[index])
    return found


def _label(security: Listing) -> str:
    cusip = next(iter(spelling.cusip_readings(security.cusip)), None)
    code = spelling.code(security.isin) or cusip or spelling.sedol(security.sedol)
    return security.security_id or code or security.ticker or security.name or "Unidentified"


def _apart_as(listing: Listing) -> str | None:
    return listing.kind if listing.kind in _KEPT_APART else None


def doubtful_price_ratio(ours: Listing, theirs: Listing) -> float | None:
    """Returns the ratio of two matched listings' prices, if neither price, name nor code agrees."""
    ratio = _price_ratio(ours, theirs)
    if not ratio > SAME_FEED_PRICE_RATIO or spelling.are_alike(ours.name, theirs.name):
        return None
    return None if _kinds_of_code(ours) & _kinds_of_code(theirs) else ratio


def _kinds_of_code(listing: Listing) -> set[int]:
    isin = spelling.code(listing.isin)
    cusip = spelling.cusip_inside(isin) or spelling.code(listing.cusip)
    codes = (listing.security_id, isin, cusip, spelling.sedol(listing.sedol))
    return {level for level, code in enumerate(codes) if code}


def _share_only_a_ticker(ours: Listing, theirs: Listing) -> bool:
    """True if two descriptions with the same ticker appear to be of different securities."""
    ratio = _price_ratio(ours, theirs)
    # The securities file exists to link other names to a ticker, so its names may differ.
    if ratio <= _AGREEING_PRICE_RATIO or Kind.SECURITIES in (ours.source, theirs.source):
        return False
    instruments = {spelling.instrument(each.asset_class) for each in (ours, theirs)} - {None}
    if len(instruments) == 2 and instruments & _NO_SHARES:
        return True
    # On the day of a split, one vendor may have adjusted the price and the other not yet.
    if spelling.are_alike(ours.name, theirs.name):
        return False
    named = [each.name for each in (ours, theirs) if each.name != each.ticker]
    # "MS-I" is not "MSI", though "BRK-B" is "BRKB". The prices tell.
    is_spelled_alike = len({(each.ticker or "").isalnum() for each in (ours, theirs)}) == 1
    return (
        (len(named) == 2 and spelling.are_unrelated(*named))
        or len({currencies.whole(each.currency) for each in (ours, theirs)} - {None}) == 2
        or ratio > (_OTHER_FEED_PRICE_RATIO if is_spelled_alike else SAME_FEED_PRICE_RATIO)
    )


def _price_ratio(ours: Listing, theirs: Listing) -> float:
    """Returns the higher of the two prices over the lower, or NaN if they cannot be compared."""
    for a, b, priced_in in (
        (ours.unit_value, theirs.unit_value, {ours.value_currency, theirs.value_currency}),
        (ours.quote, theirs.quote, {ours.currency, theirs.currency}),
    ):
        if a and b and a * b > 0 and len(priced_in - {None}) < 2:
            return max(a / b, b / a)
    return math.nan


class _Resolver:
    def __init__(self, listings: Sequence[Listing], one_per_source: bool) -> None:
        self._one_per_source = one_per_source
        # A CUSIP that has lost a digit can be completed in two ways. The completion that is among
        # these unambiguous CUSIPs is preferred.
        self._certain_cusips = {spelling.cusip_inside(spelling.code(x.isin)) for x in listings}
        for listing in listings:
            if len(readings := spelling.cusip_readings(listing.cusip)) == 1:
                self._certain_cusips.add(readings[0])
        self._keys = [self._keys_of(listing) for listing in listings]
        self._security_of = [self._alone(index, listing) for index, listing in enumerate(listings)]
        self._exchange_users: dict[str | None, set[str]] = defaultdict(set)
        for security in self._security_of:
            self._exchange_users[security.exchange] |= security.sources

    def run(self) -> list[list[int]]:
        for level in range(_NAME + 1):
            sharing = defaultdict(list)
            for index, keys in enumerate(self._keys):
                if keys[level]:
                    sharing[keys[level]].append(index)
            for indexes in sharing.values():
                if len(indexes) > 1:
                    self._join(list(dict.fromkeys(self._security_of[i] for i in indexes)), level)
        return [sorted(security.members) for security in dict.fromkeys(self._security_of)]

    def _keys_of(self, listing: Listing) -> list[str | None]:
        isin = spelling.code(listing.isin)
        readings = spelling.cusip_readings(listing.cusip)
        held = [reading for reading in readings if reading in self._certain_cusips]
        keys = [
            listing.security_id,
            isin,
            spelling.cusip_inside(isin) or next(iter(held or readings), None),
            spelling.sedol(listing.sedol),
            spelling.ticker_and_market(listing.ticker)[0],
        ]
        return [*keys, None if any(keys) else spelling.fold(listing.name or "")]

    def _alone(self, index: int, listing: Listing) -> _Security:
        return _Security(
            [index],
            [frozenset([key]) if key else _NO_KEY for key in self._keys[index]],
            {listing.source},
            listing.exchange and spelling.fold(listing.exchange),
            spelling.ticker_and_market(listing.ticker)[1],
            listing.name and spelling.fold(listing.name),
            {listing.source: listing.variant} if listing.variant else {},
            listing,
        )

    def _join(self, candidates: list[_Security], level: int) -> None:
        """Merges candidates that share the identifier at `level`, the most alike pair first."""
        if len(candidates) < 2:
            return
        # For each stronger identifier: each candidate's code, and how many of them differ.
        stronger = [[c.keys[above] for c in candidates] for above in range(level)]
        counted = [(keys, len(frozenset().union(*keys))) for keys in stronger]
        if any(all(keys) and different >= sum(map(len, keys)) for keys, different in counted):
            return  # a stronger identifier tells them all apart
        is_undisputed = all(different <= 1 for _, different in counted)
        is_undisputed &= not any(candidate.variants for candidate in candidates)
        is_undisputed &= len({_apart_as(candidate.description) for candidate in candidates}) == 1
        if level < _TICKER and is_undisputed and not self._one_per_source:
            for other in candidates[1:]:
                self._absorb(candidates[0], other)
            return
        pairs = [pair for pair in combinations(candidates, 2) if self._may_be_same(*pair, level)]
        for one, other in sorted(pairs, key=lambda pair: self._distance(*pair)):
            one, other = self._security_of[one.members[0]], self._security_of[other.members[0]]
            if one is other or not self._may_be_same(one, other, level):
                continue
            if len(candidates) == 2 or not self._has_rival((one, other), candidates, level):
                self._absorb(one, other)

    def _has_rival(self, pair: Sequence[_Security], among: list[_Security], level: int) -> bool:
        """True if a third security fits one of the two as well, and cannot be the same as both."""
        rivals = {self._security_of[candidate.members[0]] for candidate in among} - {*pair}
        return any(
            self._may_be_same(a, rival, level)
            and not self._may_be_same(b, rival, level)
            and self._distance(a, rival) <= self._distance(a, b)
            for a, b in (pair, pair[::-1])
            for rival in rivals
        )

    def _may_be_same(self, one: _Security, other: _Security, level: int) -> bool:
        same_source = not one.sources.isdisjoint(other.sources)
        if same_source and self._one_per_source:
            return False
        pair = (one.description, other.description)
        if all(each.kind for each in pair) and len(set(map(_apart_as, pair))) > 1:
            return False
        if any(other.variants.get(source, own) != own for source, own in one.variants.items()):
            return False
        for ours, theirs in zip(one.keys[:level], other.keys[:level], strict=True):
            if ours and theirs and ours.isdisjoint(theirs):
                return False
        if level != _TICKER:
            return True
        if one.market and other.market and one.market != other.market:
            return False
        ratio = _price_ratio(one.description, other.description)
        a, b = one.exchange, other.exchange
        if a and b and a not in b and b not in a:
            # Two vendors may name the same exchange differently, so the prices decide.
            own_names = len(self._exchange_users[a]) == len(self._exchange_users[b]) == 1
            return own_names and not same_source and ratio <= _AGREEING_PRICE_RATIO
        if same_source and ratio > SAME_FEED_PRICE_RATIO:
            return False
        return self._one_per_source or not _share_only_a_ticker(one.description, other.description)

    @staticmethod
    def _distance(one: _Security, other: _Security) -> tuple[float, ...]:
        ratio = _price_ratio(one.description, other.description)
        return (
            _apart_as(one.description) != _apart_as(other.description),
            not (one.exchange and one.exchange == other.exchange),
            not (one.name and one.name == other.name),
            one.description.currency != other.description.currency,
            one.description.asset_class != other.description.asset_class,
            math.inf if math.isnan(ratio) else ratio,
        )

    def _absorb(self, into: _Security, other: _Security) -> None:
        into.members += other.members
        into.keys = [a | b for a, b in zip(into.keys, other.keys, strict=True)]
        into.sources |= other.sources
        into.exchange = into.exchange or other.exchange
        into.market = into.market or other.market
        into.name = into.name or other.name
        into.variants |= other.variants
        into.description = merge([into.description, other.description])
        for index in other.members:
            self._security_of[index] = into
