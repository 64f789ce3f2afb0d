"""The checkpoint that identifies a run, so that only the same data and settings resume it."""

from dataclasses import dataclass

from clearwood.learners.batch.out_of_core.budget import BlockSizes
from clearwood.learners.batch.out_of_core.workspace import RUN_RECORD_NAME, CannotResumeError, Workspace

DATA_KEY = "data"
_DESCRIPTIONS = {
    "selects_pruning_strength": "the use of a validation set",
    "version": "the Clearwood version",
    "n_shards": "the number of workers",
}


@dataclass(frozen=True)
class RunRecord:
    inputs: dict[str, object]  # the settings, and a digest of the data under DATA_KEY
    # These depend on the free memory, so a resumed run reuses them.
    n_shards: int
    block_sizes: BlockSizes


def load_run_record(workspace: Workspace) -> RunRecord | None:
    checkpoints = workspace.checkpoints
    return checkpoints.get(RUN_RECORD_NAME) if checkpoints.has(RUN_RECORD_NAME) else None


def save_run_record(workspace: Workspace, record: RunRecord) -> None:
    workspace.checkpoints.put(RUN_RECORD_NAME, record)


def check_can_resume(workspace: Workspace, previous: RunRecord | None, inputs: dict[str, object]) -> None:
    """Raise if there is a `previous` run in `workspace`, and any of `inputs` differs from its value there."""
    if previous is None:
        return
    for name, value in inputs.items():
        previous_value = previous.inputs.get(name)
        if value == previous_value:
            continue
        if name == DATA_KEY:
            change = "the data changed"
        else:
            change = f"{_DESCRIPTIONS.get(name, name)} changed from {previous_value} to {value}"
        raise CannotResumeError(
            f"Cannot resume the run in {workspace.directory}: {change}. Revert the change to resume, or "
            "remove that directory to start from scratch."
        )
