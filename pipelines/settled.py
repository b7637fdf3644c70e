"""Whether a flow would find nothing to do. Starting Prefect's temporary server to learn that takes many seconds."""

from filelock import FileLock, Timeout

from nmtflow.errors import NmtflowError
from nmtflow.layout import TRANSLATOR, state
from nmtflow.project.params import load_params
from nmtflow.project.status import stage_states
from nmtflow.project.summary import is_scored, score_lines
from nmtflow.stages.snapshots import current_snapshots, requests_in
from nmtflow.tracking.promotion import earlier_judgement
from nmtflow.tracking.registry import registered_name


def settled_summary() -> list[str] | None:
    """None if there is work, or a server on which someone may look for the run."""
    if not is_scored() or _has_server():
        return None
    try:
        with FileLock(state() / "flow.lock", blocking=False):
            snapshots = current_snapshots()
            if not all(stage.is_fresh for stage in stage_states(snapshots, requests_in(snapshots)).values()):
                return None
            params = load_params()
            judgement = earlier_judgement(registered_name(params.promotion, params.corpus.languages), TRANSLATOR)
    except Timeout, NmtflowError:  # the flow explains these, or tries again
        return None
    return ["Up to date, so no flow was started.", *score_lines(), judgement] if judgement else None


def _has_server() -> bool:
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)
