"""The registry of checks: the stages that each runs on, and its configured severity and limits."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from positions_pipeline.checks.candidate import Judgement
from positions_pipeline.checks.own import evaluate_own
from positions_pipeline.errors import UsageError
from positions_pipeline.model.findings import ARRIVED, LOCKED, Severity
from positions_pipeline.model.stages import Stage
from positions_pipeline.settings import Settings
from positions_pipeline.settings.sections import CheckSettings

Evaluate = Callable[..., Judgement]


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    evaluate: Evaluate
    stages: Sequence[Stage]
    severity: Severity = Severity.BLOCK
    set_severity: Severity | None = None
    """The severity set in the configuration, if any. It applies to doubts of any size too."""
    advice: str = ""
    limits: Mapping[str, object] = field(default_factory=dict)
    rank: int = 9
    """The lowest rank is named as the cause. A doubled file fails `volume_band` too, say."""
    follows_the_rows: bool = False
    """True if accepting a failure of this check also accepts it in the later stages' tables."""
    applies: Callable[[Settings], object] = lambda settings: True


CHECKS: dict[str, list[Check]] = {}
"""The built-in checks by name. One name may have different implementations for different stages."""


def check(*stages: Stage, **traits: object) -> Callable[[Evaluate], Evaluate]:
    """Declares a built-in check. The function's keyword parameters are set in `[checks.NAME]`."""

    def declare(evaluate: Evaluate) -> Evaluate:
        name, about = evaluate.__name__, inspect.getdoc(evaluate) or ""
        declared = Check(name, about, evaluate, stages, limits=evaluate.__kwdefaults__ or {})
        CHECKS.setdefault(name, []).append(replace(declared, **traits))  # type: ignore[arg-type]
        return evaluate

    return declare


def checks_on(stage: Stage, settings: Settings) -> list[Check]:
    """Returns a stage's checks as they are configured: the built-in ones, then the firm's own."""
    own = [_own(name, keys) for name, keys in settings.checks.items() if keys.on]
    chosen = []
    built_in = sorted(chain(*CHECKS.values()), key=lambda each: each.rank)
    for declared in [*built_in, *own]:
        if stage in declared.stages and declared.applies(settings):
            keys = settings.checks.get(declared.name, CheckSettings())
            if keys.severity:
                severity = Severity(keys.severity)
                declared = replace(declared, severity=severity, set_severity=severity)
            limits = {key: keys.limits.get(key, usual) for key, usual in declared.limits.items()}
            chosen.append(replace(declared, limits=limits))
    return chosen


def validate(settings: Settings) -> None:
    for name, keys in settings.checks.items():
        if keys.on:
            _validate_own(name, keys)
        elif name not in CHECKS:
            said = f"the checks are {', '.join(CHECKS)}. One of your own needs `on`."
            raise UsageError(f"checks.{name}: unknown key; {said}")
        limits = {key: usual for each in CHECKS.get(name, ()) for key, usual in each.limits.items()}
        for key, value in keys.limits.items():
            if key not in limits:
                known = ", ".join(["severity", *limits])
                raise UsageError(f"checks.{name}.{key}: unknown key; this check has {known}")
            if isinstance(limits[key], bool):
                if not isinstance(value, bool):
                    raise UsageError(f"checks.{name}.{key}: write true or false")
            elif not (isinstance(value, int | float) and value >= 0):
                raise UsageError(f"checks.{name}.{key}: write a number, 0 or more")


def _validate_own(name: str, keys: CheckSettings) -> None:
    if name in (*CHECKS, ARRIVED, LOCKED):
        raise UsageError(f"checks.{name}: a built-in check has this name. Choose another")
    if not (name.isidentifier() and name.isascii()):
        raise UsageError(f"checks.{name}: use only letters, digits and _ in a check's name")
    for stage in set(keys.on) - set(Stage):
        raise UsageError(f"checks.{name}.on: {stage!r} is not one of {', '.join(Stage)}")


def _own(name: str, keys: CheckSettings) -> Check:
    about = f"The firm's own check: {keys.function or 'SQL'} in the configuration."
    return Check(name, about, partial(evaluate_own, name, keys), [*map(Stage, keys.on)])
