"""The settings of a feed: where its files come from, and how they are read."""

import codecs
import datetime as dt
import re
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from positions_pipeline.settings.kinds import (
    BOND_TERMS,
    DETAILS,
    KINDS,
    Declaration,
    Kind,
    TransactionType,
)
from positions_pipeline.settings.sections import Currency, Section, Texts

PLACEHOLDER = re.compile(r"\{(\w+)(?::([^{}]*))?\}")
PGP_KEY_NAME = re.compile(r"(0x)?[0-9A-Fa-f ]{8,50}|[^/\s]+@[^/\s]+(?<!\.asc)(?<!\.gpg)")
"""A `pgp_key` that names a key in GnuPG's own keyring: a fingerprint or an address."""
GIB = 2**30
Unit = Literal["fraction", "percent"]


class Feed(Section):
    kind: Kind
    # The name is restricted because it becomes the name of a folder in the store.
    name: str = Field(pattern=r"^\w[\w.-]*$", max_length=60)
    source: str
    query: str | None = None
    preset: str | None = None
    calendar: str | None = None
    lag: Annotated[int, Field(ge=0, le=30)] = 0
    timing: Literal["close", "open"] = "close"
    may_be_empty: bool = False
    portfolios: Texts | None = None
    benchmarks: Texts | None = None

    columns: dict[str, Texts] = {}
    preset_columns: dict[str, Texts] = {}
    needed_by_holdings: Texts = Field(default=[], exclude=True)
    """The columns of this feed that a setting of the positions feeds makes necessary."""
    keep: dict[str, Texts] = {}
    drop: dict[str, Texts] = {}
    weight_unit: Unit = "fraction"
    return_unit: Unit = "fraction"
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    sheet: str | None = None
    section: str | None = None
    records: str | None = None
    widths: dict[str, tuple[PositiveInt, PositiveInt]] = {}
    pgp_key: str | None = Field(default=None, repr=False, exclude=True)
    pgp_passphrase: str | None = Field(default=None, repr=False, exclude=True)
    as_of_label: Texts = []

    currency: Currency | None = None
    values_in: Literal["local", "base"] | None = None
    multipliers: dict[str, PositiveFloat] = {}
    accrued_in_value: bool | None = None
    remainder: str | None = Field(default=None, min_length=1)
    max_remainder: Annotated[float, Field(ge=0, lt=1)] = 0.2
    cash_classes: Texts = []
    accrual_classes: Texts = []
    cash_basis: Literal["traded", "settled"] = "traded"
    classifications: Texts = []

    types: dict[str, TransactionType] = {}
    signed: bool = False
    start: dt.date = dt.date.min

    base: Currency | None = None
    inverse: bool = False
    max_age_days: NonNegativeInt = 4

    id: str | None = None
    frequency: Literal["daily", "monthly"] = "daily"
    require: bool = False

    retries: Annotated[int, Field(ge=0, le=20)] = 3
    backoff_seconds: NonNegativeFloat = 2
    max_wait_seconds: NonNegativeFloat = 60
    timeout_seconds: PositiveFloat = 120
    requests_per_minute: PositiveFloat | None = None
    headers: dict[str, str] = Field(default={}, repr=False)
    host_key: Texts = []
    next_page: str | None = None
    page_parameter: str | None = None
    offset_parameter: str | None = None
    one_page: bool = False

    max_bytes: PositiveInt = 4 * GIB
    max_unpacked_bytes: PositiveInt = 4 * GIB
    max_pages: PositiveInt = 10_000

    @property
    def declared(self) -> Declaration:
        return KINDS[self.kind]

    @property
    def entity(self) -> str:
        """Either "portfolio" or "benchmark", according to whose rows the feed delivers."""
        return self.declared.owner or "benchmark"

    @property
    def entity_column(self) -> str:
        return f"{self.entity}_id"

    @property
    def has_entities(self) -> bool:
        """True if the feed's rows belong to portfolios or benchmarks, unlike FX rates or prices."""
        return self.declared.owner is not None

    @property
    def listed_entities(self) -> list[str] | None:
        """The feed's `portfolios` or `benchmarks` setting, or None if it has no such list."""
        return self.portfolios if self.entity == "portfolio" else self.benchmarks

    @property
    def own_classifications(self) -> list[str]:
        """The feed's `classifications`, without those that are standard columns."""
        standard = ("sector", "currency", "asset_class")
        return [name for name in dict.fromkeys(self.classifications) if name not in standard]

    def relies_on(self, column: str) -> bool:
        """True if a bad cell in `column` is a fault. A header alone does not make a detail so."""
        terms = () if self.accrued_in_value is None else BOND_TERMS
        return column not in DETAILS or column in (*self.columns, *self.needed_by_holdings, *terms)

    @property
    def placeholders(self) -> set[str]:
        names = {found[1] for found in PLACEHOLDER.finditer(f"{self.source} {self.query or ''}")}
        return names | set(re.findall(r"(?<![:\w]):(date|portfolio|benchmark)\b", self.query or ""))

    @property
    def is_dated(self) -> bool:
        """True if the source can be asked for a given day's data, and not only for its latest."""
        return "date" in self.placeholders or self.source.startswith("demo://")

    @property
    def is_http(self) -> bool:
        return self.source.lower().startswith(("http://", "https://"))

    @property
    def is_files(self) -> bool:
        return not (self.is_http or self.query or self.source.startswith("demo://"))

    @property
    def is_local(self) -> bool:
        return self.is_files and "://" not in self.source

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding; try cp1252 or utf-16") from None

    @field_validator("widths")
    @classmethod
    def _columns_are_apart(cls, widths: dict[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
        taken = 0
        for name, (first, last) in sorted(widths.items(), key=lambda column: column[1]):
            if not taken < first <= last:
                raise ValueError(f"{name} overlaps. Write its first and last character, from 1")
            taken = last
        return widths

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        foreign = {key for each in KINDS.values() for key in each.keys} - {*self.declared.keys}
        for key in sorted(foreign):
            if getattr(self, key) != Feed.model_fields[key].default:
                raise ValueError(f"`{key}` is not a key of [{self.kind}]")
        if self.kind == Kind.FX and not self.base:
            raise ValueError("`base` is required: each rate is units of a currency per one `base`")
        known = (*self.declared.columns, *self.own_classifications)
        for column in self.columns:
            if column not in known:
                raise ValueError(f"columns.{column} is not one of {', '.join(known)}")
        return self

    @model_validator(mode="after")
    def _source_is_usable(self) -> Self:
        known = {"date", self.entity} if self.has_entities else {"date"}
        for name in sorted(self.placeholders - known):
            raise ValueError(f"{{{name}}} cannot be filled in; use {' or '.join(sorted(known))}")
        if not self.query and re.match(r"(postgres|sqlite|mysql|mssql|oracle)\S*://", self.source):
            raise ValueError("a database source needs a `query`")
        parameter = self.page_parameter or ""
        if sum([bool(self.next_page or parameter), bool(self.offset_parameter), self.one_page]) > 1:
            raise ValueError("`offset_parameter` and `one_page` each go with no other paging key")
        # Counted from 1 as a page's number is, an offset would skip the first row.
        if not self.next_page and re.search("(?i)offset|skip|startat", parameter):
            raise ValueError(f'it counts rows, so write `offset_parameter = "{parameter}"`')
        return self
