"""Which of a file's headers are which of our columns."""

from collections.abc import Sequence

from positions_pipeline.model.spelling import fold
from positions_pipeline.settings.feeds import COLUMNS, IDENTIFIERS, Feed
from positions_pipeline.sources.request import refusal

_HEADERS_SHOWN = 30


class Headers:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._wanted = {
            ours: [
                fold(h) for h in feed.columns.get(ours, [*feed.preset_columns.get(ours, []), ours])
            ]
            for ours in COLUMNS[feed.name]
        }

        self._any = {name for names in self._wanted.values() for name in names}

    def match(self, cells: Sequence[str]) -> dict[str, int]:
        """Our column to its position. Of several listed headers, the first that is there wins."""
        folded = [fold(cell) if len(cell) < 200 else "" for cell in cells]
        if self._any.isdisjoint(folded):
            return {}
        found = {
            ours: [name for name in names if name in folded] for ours, names in self._wanted.items()
        }
        return {ours: folded.index(names[0]) for ours, names in found.items() if names}

    def require(self, cells: Sequence[str], file: str) -> dict[str, int]:
        feed, found = self._feed, self.match(cells)
        shown = ", ".join(repr(cell.strip()[:60]) for cell in cells[:_HEADERS_SHOWN])
        ending = (
            f"The headers found are {shown}. Mend [{feed.name}.columns], or ask for the right file."
        )
        if not found:
            raise refusal(feed, file, f"no row holds the wanted columns{self._mapped()}. {ending}")
        for ours in [*feed.columns, *feed.keep, *feed.drop]:
            if ours not in found:
                names = " or ".join(map(repr, feed.columns.get(ours, [ours])))
                raise refusal(feed, file, f"the column {ours} ({names}) is missing. {ending}")
        for ours, position in found.items():
            if sum(fold(cell) == fold(cells[position]) for cell in cells) > 1:
                raise refusal(
                    feed, file, f"two columns are headed {cells[position]!r} ({ours}). {ending}"
                )
        for choices in self._needs(found):
            if not found.keys() & set(choices):
                raise refusal(feed, file, f"the column {' or '.join(choices)} is missing. {ending}")
        return found

    def _mapped(self) -> str:
        names = [repr(names[0]) for names in self._feed.columns.values() if names]
        return f" ({', '.join(names)})" if names else ""

    def _needs(self, found: dict[str, int]) -> list[Sequence[str]]:
        needs: list[Sequence[str]] = [(*IDENTIFIERS, "name")]
        if self._feed.name == "corporate_actions":
            needs += [("ex_date",), ("split", "dividend")]
        if self._feed.has_holders and not {"quantity", "price"} <= found.keys():
            needs.append(("market_value", "weight"))
        return needs
