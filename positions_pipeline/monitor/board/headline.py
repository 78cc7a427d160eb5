"""The answer to the first question: is everything due published and reconciled?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from positions_pipeline.monitor.board.days import BoardDay, Standing, Tone
from positions_pipeline.monitor.board.prose import counted


@dataclass(frozen=True)
class Headline:
    title: str
    tone: Tone
    counts: Sequence[tuple[Standing, int]]
    """Of the days that need attention or were given up, the gravest first."""
    remarks: Sequence[str]


def headline_of(days: Sequence[BoardDay], other_problems: int, *, reconciles: bool) -> Headline:
    """`days` are oldest first."""
    unfinished = [day for day in days if day.needs_attention]
    given_up = [day for day in days if day.is_given_up]
    tally = Counter(day.standing for day in (*unfinished, *given_up))
    is_any_published = any(day.published_at for day in days)
    done = "published and reconciled" if reconciles else "published"
    remarks = [f"The latest trading day, {days[-1].date}, {_is(days[-1].standing)}."]

    if unfinished:
        title = _need_attention(len(unfinished), "trading day")
        tone = Tone.BAD if any(day.standing.tone == Tone.BAD for day in unfinished) else Tone.WARN
        if len(unfinished) > 1:
            remarks.append(f"The oldest that needs attention is {unfinished[0].date}.")
    elif other_problems:
        title, tone = _need_attention(other_problems, "incident"), Tone.WARN
    elif given_up:
        skips = counted(len(given_up), "trading day")
        title, tone = f"Everything due is {done}, except for skips on {skips}", Tone.QUIET
    elif is_any_published:
        title, tone = f"Everything due is {done}", Tone.GOOD
    else:
        title, tone = "Nothing is due yet", Tone.QUIET
    if unfinished and other_problems:
        remarks.append(f"{_need_attention(other_problems, 'other incident')}.")
    if not reconciles:
        remarks.append("No official returns are configured, so nothing is reconciled.")
    return Headline(title, tone, [(s, tally[s]) for s in Standing if s in tally], remarks)


def _need_attention(count: int, noun: str) -> str:
    return f"{counted(count, noun)} {'needs' if count == 1 else 'need'} attention"


def _is(standing: Standing) -> str:
    return {
        Standing.FIRST_CLOSE: "is the first close",
        Standing.RERUN_REFUSED: "stands as it was before a refused rerun",
    }.get(standing, f"is {standing}")
