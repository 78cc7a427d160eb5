"""What a version was made from, and what is known of it. A day's state is worked out from these."""

import datetime as dt

from pydantic import BaseModel, ConfigDict

from positions_pipeline.errors import Outcome
from positions_pipeline.model.findings import Finding, Withheld
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings.kinds import Kind
from positions_pipeline.store.folder import FORMAT_VERSION

VERSIONS, QUARANTINE, DELIVERIES = "versions", "quarantine", "deliveries"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Input(_Record):
    stage: Stage
    day: dt.date
    content_hash: str


class Delivered(_Record):
    """One feed's bytes for one day, by their BLAKE3 hash."""

    feed: str
    day: dt.date
    digest: str

    @property
    def folder(self) -> str:
        return f"{DELIVERIES}/{self.feed}/date={self.day}/{self.digest}"


class Slice(_Record):
    """The rows of one kind of reference file that lie between two dates."""

    kind: Kind
    first: dt.date
    last: dt.date
    currencies: list[str] | None = None
    """For rates, the only ones that were needed."""
    digest: str | None = None
    """If there is none, it is worked out from the stored copy of the file."""


class Lineage(_Record):
    """The part of the manifest that travels inside each Parquet file."""

    format_version: int = FORMAT_VERSION
    stage: Stage
    day: dt.date
    version: str
    run_id: str
    inputs: list[Input]
    deliveries: dict[str, str]
    """By "<feed> <day>", the hash of the bytes behind the table, reference files included."""
    sides: list[str]


class Manifest(_Record):
    """Written once for each attempt that publishes.

    An attempt that gives the published rows again keeps their `version`, and has its own `build`.
    """

    format_version: int = FORMAT_VERSION
    stage: Stage
    day: dt.date
    version: str
    build: str
    """Names the folder that holds this manifest and its side tables."""
    run_id: str

    content_hash: str = ""
    """Changes only when the content does. Later stages know their inputs by it."""
    checksum: str | None = None
    size: int = 0
    row_count: int = 0
    empty_columns: list[str] = []
    side_tables: dict[str, str | None] = {}
    """Each one's checksum, by name."""

    inputs: list[Input] = []
    deliveries: list[Delivered] = []
    slices: list[Slice] = []
    compared_with: dict[str, str] = {}
    """The state of the configuration and of each kind of reference file, when they were read."""
    selection: str | None = None
    """For a fetch, a digest of the settings that decide which rows are holdings."""
    settings: dict[str, str] | None = None
    """The value of each key that made the table's numbers."""
    opening: dt.date | None = None
    skipped_portfolios: list[str] = []

    outcome: Outcome = Outcome.PUBLISHED
    withheld: list[Withheld] = []
    restarts: dict[str, list[str]] = {}
    doubts: list[Finding] = []
    """Those that are left for the period to weigh."""
    notice: str | None = None

    @property
    def as_input(self) -> Input:
        return Input(stage=self.stage, day=self.day, content_hash=self.content_hash)

    @property
    def own_digests(self) -> dict[str, str]:
        """By feed, the delivery that was read. It is listed after any that gave carried rows."""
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
        """Where the table lies once another has replaced it."""
        return f"{VERSIONS}/{self.stage}/date={self.day}/{self.version}/data.parquet"
