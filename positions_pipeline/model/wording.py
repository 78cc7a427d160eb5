"""Turns findings into messages for users, with the commands to run next. No code parses them."""

import datetime as dt
import hashlib
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from positions_pipeline.model.decisions import Decision
from positions_pipeline.model.findings import CheckResult, Finding, Withheld

FINDINGS_SHOWN, _NAMES_SHOWN = 10, 30

Item = TypeVar("Item")
Key = TypeVar("Key")


def command(*words: object) -> str:
    """Returns a `positions` command line, quoted so that it can be pasted into a shell."""
    return shlex.join(["positions", *map(str, words)])


def span_of(first: dt.date, last: dt.date) -> list[object]:
    return [first] if first == last else [first, "--to", last]


def place_of(row: Mapping[str, object]) -> str:
    return f"{row['feed']}: {row['file']}, row {row['row']}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object], most: int = _NAMES_SHOWN) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def skip_in_words(skip: Decision) -> str:
    return f"Skipped by {skip.decided_by}: {skip.reason}"


def sentences(findings: Sequence[Finding]) -> str:
    more = len(findings) - FINDINGS_SHOWN
    texts = dict.fromkeys(finding.text for finding in findings[:FINDINGS_SHOWN])
    return " ".join(texts) + (f" And {more:,} more." if more > 0 else "")


def advice_for(findings: Sequence[Finding]) -> list[str]:
    return list(dict.fromkeys(finding.advice for finding in findings if finding.advice))[:2]


def code_of(keys: Iterable[str]) -> str:
    """Returns a six-character hash of a set of finding keys, for `positions accept --code`."""
    return hashlib.sha256(" ".join(sorted(keys)).encode()).hexdigest()[:6]


def code_of_shown(findings: Sequence[Finding]) -> str | None:
    """Returns the code of the findings that a message shows, or None if none can be accepted."""
    keys = [each.key for each in findings[:FINDINGS_SHOWN] if each.key and not each.is_final]
    return code_of(keys) if keys else None


def accept_command(day: dt.date, check: str | None, code: str | None) -> str:
    return command("accept", day, check, *(["--code", code] if code else []))


def message_of(result: CheckResult) -> str:
    if result.findings:
        return sentences(result.blocking or result.findings)
    if result.accepted:
        return f"{result.accepted_by}: {sentences(result.accepted)}"
    return result.summary


def next_step_of(result: CheckResult, day: dt.date) -> str:
    steps = advice_for(result.blocking or result.findings)
    if code := code_of_shown(result.blocking):
        steps.append(f"If it is real: {accept_command(day, result.check, code)}")
    return " ".join(steps)


def who_is_withheld(withheld: Iterable[Withheld]) -> list[str]:
    """Returns one line for each cause, naming the accounts that are held back for it."""
    causes = grouped(withheld, lambda entry: entry.message)
    return [f"{listed(e.entity for e in entries)}: {why}" for why, entries in causes.items()]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
