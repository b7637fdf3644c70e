"""Where the pipeline stands."""

from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Any

from nmtflow.files import read_json
from nmtflow.layout import SETTINGS
from nmtflow.project.activity import running_stages
from nmtflow.project.dvc_access import changed_stages, stage_needs
from nmtflow.project.graph import FIRST_STAGE
from nmtflow.project.records import Record, how_to_retrain
from nmtflow.project.runs import Request


class Condition(StrEnum):
    FRESH = "fresh"
    KEPT = "kept"  # due to run, but it will not train
    STALE = "stale"
    RUNNING = "running"


@dataclass(frozen=True)
class StageState:
    condition: Condition
    detail: str = ""

    @property
    def is_fresh(self) -> bool:
        return self.condition is Condition.FRESH

    def __str__(self) -> str:
        return f"{self.condition}: {self.detail}" if self.detail else self.condition.value


def stage_states(snapshots: dict[str, Any], requests: dict[str, Request]) -> dict[str, StageState]:
    """`snapshots` are those that `configure` would take now, and `requests` what they ask of the training stages."""
    needs = {stage: needed for stage, needed in stage_needs().items() if stage != FIRST_STAGE}
    running, changed = running_stages(), changed_stages(*needs)
    states: dict[str, StageState] = {}
    for stage, needed in needs.items():
        waits_for = [other for other in needed if other in states and not states[other].is_fresh]
        snapshot = SETTINGS / f"{stage}.json"
        if stage in running:
            states[stage] = StageState(Condition.RUNNING, _describe_progress(running[stage]))
        elif waits_for:
            states[stage] = StageState(Condition.STALE, f"after {waits_for[0]}")
        elif stage in snapshots and snapshot.exists() and read_json(snapshot) != snapshots[stage]:
            states[stage] = StageState(Condition.STALE, "its settings, files or code changed")
        else:
            states[stage] = StageState(Condition.STALE if stage in changed else Condition.FRESH)
        if stage in requests and stage not in running:
            states[stage] = _with_model(stage, states[stage], requests[stage])
    return states


def _describe_progress(activity: dict[str, Any]) -> str:
    if "step" not in activity:
        return ""
    return f"step {activity['step']:,}, {timedelta(seconds=activity['seconds_left'])} left"


def _with_model(stage: str, state: StageState, request: Request) -> StageState:
    """A training stage may be due to run, and yet train nothing."""
    record = Record.load(stage)
    if not record or not record.satisfies(request):
        return state
    if record.run.code != request.source.code:
        condition = Condition.FRESH if state.is_fresh else Condition.KEPT
        return StageState(condition, f"other code of nmtflow trained this model. {how_to_retrain(stage)}")
    if state.is_fresh:
        return state
    return StageState(Condition.KEPT, "no setting or file that shapes this model has changed")
