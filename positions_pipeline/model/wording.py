"""Turns findings into messages for users, with the commands to run next.

No code parses these messages.
"""

import datetime as dt
import hashlib
import shlex
from collections.abc import Iterable, Sequence

from positions_pipeline.model.decisions import Decision
from positions_pipeline.model.findings import CheckResult, Finding, Withheld
from positions_pipeline.model.stages import Stage

FINDINGS_SHOWN, _NAMES_SHOWN, _FILES_SHOWN = 10, 30, 3


def command(*words: object) -> str:
    """Returns a `positions` command line, quoted so that it can be pasted into a shell."""
    return shlex.join(["positions", *map(str, words)])


def span_of(first: dt.date, last: dt.date) -> list[object]:
    """Returns the command-line arguments for a range of days: `FIRST` or `FIRST --to LAST`."""
    return [first] if first == last else [first, "--to", last]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def skip_in_words(skip: Decision) -> str:
    return f"Skipped by {skip.decided_by}: {skip.reason}"


def listed(names: Iterable[object], most: int = _NAMES_SHOWN) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def sentences(findings: Sequence[Finding]) -> str:
    more = len(findings) - FINDINGS_SHOWN
    texts = dict.fromkeys(finding.text for finding in findings[:FINDINGS_SHOWN])
    return " ".join(texts) + (f" And {more:,} more." if more > 0 else "")


def code_of(keys: Iterable[str]) -> str:
    """Returns a six-character hash of a set of finding keys, for `positions accept --code`."""
    return hashlib.sha256(" ".join(sorted(keys)).encode()).hexdigest()[:6]


def code_of_shown(findings: Sequence[Finding]) -> str | None:
    """Returns the `positions accept --code` value for the findings that a message displays.

    Returns None if none of the displayed findings can be accepted.
    """
    shown = findings[:FINDINGS_SHOWN]
    keys = [finding.key for finding in shown if finding.key and not finding.is_final]
    return code_of(keys) if keys else None


def accept_command(day: dt.date, check: str | None, code: str | None) -> str:
    return command("accept", day, check, *(["--code", code] if code else []))


def message_of(result: CheckResult) -> str:
    if result.findings:
        return sentences(_gravest(result.findings))
    if result.accepted:
        return f"{result.accepted_by}: {sentences(result.accepted)}"
    return result.summary


def next_step_of(result: CheckResult, day: dt.date) -> str:
    findings = _gravest(result.findings)
    accepts = [f"If it is real: {accept}" for accept in _accept_commands(findings, day)]
    return " ".join([*_advice(findings), *accepts])


def cause(findings: Sequence[Finding]) -> str:
    """Returns the text that says why a portfolio or benchmark is held back: its findings, followed
    by their advice.
    """
    return " ".join([sentences(findings), *_advice(findings)])


def refusal(
    stage: Stage,
    day: dt.date,
    findings: Sequence[Finding],
    files: Sequence[str],
    is_published: bool,
) -> str:
    """Returns the message that explains why a table was not published.

    `findings` must be ordered with the most likely cause first.
    """
    first, *others = _by_check(findings).items()
    lines = [f"{stage} {day}: " + (f"refused by {first[0]}. " if first[0] else "")]
    lines[0] += sentences(first[1])
    lines += [f"Also{f' by {check}' if check else ''}. {sentences(own)}" for check, own in others]
    lines.append(
        "The published version is unchanged." if is_published else "Nothing was published."
    )
    if feeds := listed(dict.fromkeys(finding.feed for finding in findings if finding.feed)):
        lines.append(
            f"  feed:    {feeds}" + (f", from {listed(files, _FILES_SHOWN)}" * bool(files))
        )
    return "\n".join([*lines, *_advice_lines(findings)])


def held_back(stage: Stage, day: dt.date, findings: Sequence[Finding], kept: Sequence[str]) -> str:
    """Returns the message that explains why some portfolios or benchmarks were held back."""
    lines = [
        f"{stage} {day}: published in part. "
        + " ".join(sentences(own) for own in _by_check(findings).values())
    ]
    if kept:
        lines.append(f"The rows published earlier remain for {listed(kept)}.")
    return "\n".join([*lines, *_advice_lines(findings)])


def who_is_withheld(withheld: Sequence[Withheld]) -> list[str]:
    """Returns one line for each cause, naming the portfolios or benchmarks held back for it."""
    by_cause: dict[str, list[str]] = {}
    for entry in withheld:
        by_cause.setdefault(entry.message, []).append(entry.entity)
    return [f"{listed(entities)}: {message}" for message, entities in by_cause.items()]


def _advice_lines(findings: Sequence[Finding]) -> list[str]:
    likeliest = next(iter(_by_check(findings).values()))
    return [f"  next:    {advice}" for advice in _advice(likeliest)]


def _by_check(findings: Sequence[Finding]) -> dict[str | None, list[Finding]]:
    grouped: dict[str | None, list[Finding]] = {}
    for finding in findings:
        grouped.setdefault(finding.check, []).append(finding)
    return grouped


def _gravest(findings: Sequence[Finding]) -> Sequence[Finding]:
    return [finding for finding in findings if finding.blocks] or findings


def _advice(findings: Sequence[Finding]) -> list[str]:
    return list(dict.fromkeys(finding.advice for finding in findings if finding.advice))[:2]


def _accept_commands(findings: Sequence[Finding], day: dt.date) -> list[str]:
    by_check = _by_check([finding for finding in findings if finding.blocks])
    codes = {check: code_of_shown(own) for check, own in by_check.items()}
    return [accept_command(day, check, code) for check, code in codes.items() if code]
