"""Sets the recorded messages, which were written for a terminal, as text on a page."""

import re
from collections.abc import Collection

from markupsafe import Markup, escape

from positions_pipeline.model.stages import Stage
from positions_pipeline.redaction import redact

# A message can quote a feed. Only plain words count as a command, so a quote brings in no shell.
_WORD, _STAGE = r"\w[\w.:-]*(?<![.:])", "|".join(Stage)
_ARGUMENT = (
    rf"\d{{4}}-\d\d-\d\d|{_STAGE}|--(?:feed|portfolio) (?:{_WORD}|'[^'\n]*'(?:\"'\"'[^'\n]*')*)"
    r"|--[a-z-]+"
)
_COMMAND = (
    rf"positions (?:accept \d{{4}}-\d\d-\d\d \w+(?: --code \w+)?"
    rf"|(?:unlock|dismiss) [\d-]{{10}}|suppress {_WORD}|ui|doctor|watchdog"
    rf"|(?:run|skip|show|status|versions) (?:{_ARGUMENT}))(?: (?:{_ARGUMENT}))*"
)
_CODE = re.compile(rf"(?<=: )({_COMMAND})(?=\s|$)|`([^`\n]+)`")
_LABELLED = re.compile(r"  (look|next|feed|if real|when mended): +")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_html(text: str) -> Markup:
    """Escaped, with each command and each `name` set as code."""
    text, parts, done = redact(text), [], 0
    for found in _CODE.finditer(text):
        element = '<code class="command">{}</code>' if found[1] else "<code>{}</code>"
        parts += [escape(text[done : found.start()]), Markup(element).format(found[1] or found[2])]
        done = found.end()
    return Markup().join([*parts, text[done:]])


def explanation(message: str, offered: Collection[str] = ()) -> str:
    """A message as one paragraph, without the commands that are `offered` beside it."""
    lines = []
    for line in message.splitlines():
        label = _LABELLED.match(line)
        if label and label[1] not in ("next", "feed"):
            continue
        if label:
            line = line[label.end() :] if label[1] == "next" else f"Feed: {line[label.end() :]}."
        for command in offered:
            if line.endswith(f": {command}"):
                lead = line.removesuffix(f": {command}")
                is_bare = re.search(
                    r"(^|(?<=\. ))(Run|Run that day|Rebuild it|Or give it up)$", lead
                )
                line = lead[: is_bare.start()].rstrip() if is_bare else f"{lead}."
        lines.append(line)
    return " ".join(filter(None, lines))
