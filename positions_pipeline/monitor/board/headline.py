"""The board's headline, which says whether everything that is due is published and reconciled."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from positions_pipeline.model.wording import counted
from positions_pipeline.monitor.board.days import Tone, published_at, tone_of
from positions_pipeline.monitor.states import State, Status


@dataclass(frozen=True)
class Headline:
    title: str
    tone: Tone
    counts: Sequence[tuple[State, Tone, int]]
    """How many of the days that need attention are in each state, the most serious state first."""
    remarks: Sequence[str]


def headline_of(days: Sequence[Status], other_problems: int, *, reconciles: bool) -> Headline:
    """Returns the status board's headline for `days`, which must be sorted oldest first.

    `other_problems` is the number of incidents that are not about a particular trading day.
    """
    unfinished = [day for day in days if day.needs_attention]
    tally = Counter((day.state, tone_of(day)) for day in unfinished)
    skipped = sum(
        bool(day.skipped_portfolios or not day.observed.day.expected_stages) for day in days
    )
    breaks = sum(day.has_an_accepted_break for day in days)
    remarks = [f"The latest trading day, {days[-1].date}, is {days[-1].state}."]

    if unfinished:
        title = _need_attention(len(unfinished), "trading day")
        tone = Tone.BAD if any(tone == Tone.BAD for _, tone in tally) else Tone.WARN
        if len(unfinished) > 1:
            remarks.append(f"The oldest that needs attention is {unfinished[0].date}.")
        if other_problems:
            remarks.append(f"{_need_attention(other_problems, 'other incident')}.")
    elif other_problems:
        title, tone = _need_attention(other_problems, "incident"), Tone.WARN
    elif skipped or any(map(published_at, days)):
        title = "Everything due is published" + " and reconciled" * (reconciles and not breaks)
        title += f", except for skips on {counted(skipped, 'trading day')}" if skipped else ""
        tone = Tone.QUIET if skipped or breaks else Tone.GOOD
    else:
        title, tone = "Nothing is due yet", Tone.QUIET
    if breaks:
        remarks.append(
            f"A gap to the official return was accepted on {counted(breaks, 'trading day')}."
        )
    if not reconciles:
        remarks.append("No official returns are configured, so nothing is compared with them.")
    order = list(State)
    counts = [(*key, tally[key]) for key in sorted(tally, key=lambda key: order.index(key[0]))]
    return Headline(title, tone, counts, remarks)


def _need_attention(count: int, noun: str) -> str:
    return f"{counted(count, noun)} {'needs' if count == 1 else 'need'} attention"
