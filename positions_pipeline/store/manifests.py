"""Manifests: the records of what each version of a stage's table contains and was built from."""

import datetime as dt
from collections.abc import Mapping

from blake3 import blake3
from pydantic import BaseModel, ConfigDict

from positions_pipeline.errors import Outcome
from positions_pipeline.model.findings import Finding, Withheld
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.store.folder import FORMAT_VERSION

VERSIONS, QUARANTINE, DELIVERIES = "versions", "quarantine", "deliveries"
STAMP = "stamp"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Input(_Record):
    stage: Stage
    day: dt.date
    content_hash: str

    def differs_from(self, published: Mapping[tuple[dt.date, Stage], str]) -> bool:
        return published.get((self.day, self.stage), self.content_hash) != self.content_hash


class Delivered(_Record):
    """Identifies what one feed delivered for one day, by the BLAKE3 hash of the raw bytes."""

    feed: str
    day: dt.date
    digest: str

    @property
    def folder(self) -> str:
        return f"{DELIVERIES}/{self.feed}/date={self.day}/{self.digest}"


class Slice(_Record):
    """Identifies the reference data that a table used, such as the FX rates between two dates."""

    kind: Kind
    first: dt.date
    last: dt.date
    currencies: list[str] | None = None
    """For a slice of FX rates, the currencies that were needed."""
    is_by_pay_date: bool = False
    """True for the corporate actions that go ex by `last` and are paid from `first` on."""
    digest: str | None = None
    """A hash of the rows. If None, the hash is computed from the stored copy of the file."""


class Lineage(_Record):
    """The part of a version's manifest that is embedded in each Parquet file's metadata."""

    format_version: int = FORMAT_VERSION
    stage: Stage
    day: dt.date
    version: str
    run_id: str
    inputs: list[Input]
    deliveries: dict[str, str]
    """Maps "<feed> <day>" to the hash of each delivery used, including reference files."""
    sides: list[str]


class Manifest(_Record):
    """Describes one published table: its files, checksums, inputs and held-back portfolios.

    Each attempt that publishes writes a manifest. A rerun that produces the same rows keeps the
    existing `version` and gets a new `build`.
    """

    format_version: int = FORMAT_VERSION
    stage: Stage
    day: dt.date
    version: str
    build: str
    """The name of the folder that holds this manifest and its side tables."""
    run_id: str

    content_hash: str = ""
    """A hash of the table's content. Later stages use it to tell whether their input changed."""
    checksum: str | None = None
    size: int = 0
    row_count: int = 0
    empty_columns: list[str] = []
    side_tables: dict[str, str | None] = {}
    """The checksum of each side table (an extra table stored with the main one), by name."""

    inputs: list[Input] = []
    deliveries: list[Delivered] = []
    slices: list[Slice] = []
    compared_with: dict[str, str] = {}
    """The digest of the settings, and the version's stamp, when it was built."""
    selection: str | None = None
    """For a fetch stage, a hash of the settings that decide which delivered rows are holdings."""
    settings: dict[str, str] | None = None
    """The value at build time of each configuration key that affects the table's numbers."""
    opening: dt.date | None = None
    skipped_portfolios: list[str] = []

    outcome: Outcome = Outcome.PUBLISHED
    withheld: list[Withheld] = []
    restarts: dict[str, list[str]] = {}
    doubts: list[Finding] = []
    """The doubts about this table's figures, which `attribution_input` weighs."""
    notice: str | None = None

    @property
    def as_input(self) -> Input:
        return Input(stage=self.stage, day=self.day, content_hash=self.content_hash)

    @property
    def is_of_an_earlier_format(self) -> bool:
        return self.format_version < FORMAT_VERSION

    @property
    def recipe(self) -> str:
        """A digest of all that the table was made from."""
        made_from = {"inputs", "deliveries", "slices", "selection", "settings", "withheld"}
        return blake3(self.model_dump_json(include=made_from).encode()).hexdigest(12)

    @property
    def own_digests(self) -> dict[str, str]:
        """The hash of each feed's delivery for this day; of the newer, if rows came from two."""
        return {each.feed: each.digest for each in self.deliveries if each.day == self.day}

    @property
    def lineage(self) -> Lineage:
        return Lineage(
            **self.model_dump(include={"stage", "day", "version", "run_id", "inputs"}),
            deliveries={f"{each.feed} {each.day}": each.digest for each in self.deliveries},
            sides=list(self.side_tables),
        )

    @property
    def folder(self) -> str:
        return f"{VERSIONS}/{self.stage}/date={self.day}/{self.build}"

    @property
    def archived(self) -> str:
        """The path where this version's table is kept after a newer version replaces it."""
        return f"{VERSIONS}/{self.stage}/date={self.day}/{self.version}/data.parquet"
