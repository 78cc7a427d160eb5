"""What state each trading day is in, why, and what to run. Everything else only formats this."""

from positions_pipeline.monitor.states.observed import Cause, Trouble
from positions_pipeline.monitor.states.observing import statuses, unsettled_days
from positions_pipeline.monitor.states.status import State, Status

__all__ = ["Cause", "State", "Status", "Trouble", "statuses", "unsettled_days"]
