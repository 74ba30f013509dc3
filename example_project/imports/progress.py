"""How far an import has come, read from its execution."""

from dataclasses import dataclass

from durable_tasks import ExecutionNotFound, Status, get_execution
from example_project.imports.models import Import


@dataclass(frozen=True)
class Progress:
    status: Status
    total: int
    done: int
    failed: int


def progress_of(source: Import) -> Progress | None:
    """None if the execution has been deleted."""
    assert source.execution_id
    try:
        handle = get_execution(source.execution_id)
    except ExecutionNotFound:
        return None
    children = handle.child_counts()
    return Progress(
        status=handle.status(),
        total=handle.progress().get("batches", 0),
        done=children.get(Status.SUCCEEDED, 0),
        failed=children.get(Status.FAILED, 0),
    )
