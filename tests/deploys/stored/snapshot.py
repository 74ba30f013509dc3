"""Every row of the engine's tables as a JSON file, and back."""

import json
import re
from datetime import datetime
from pathlib import Path

from django.db import transaction

from tests.deploys.scratch import migrate, migration_names, sql, tables
from tests.deploys.versions import loaded
from tests.support.engine.by_hand import now, set_clock

FOLDER = Path(__file__).parent

_SEQUENCES = """
SELECT sequencename::text, last_value FROM pg_sequences
WHERE schemaname = current_schema() AND sequencename LIKE 'durable%' AND last_value IS NOT NULL
"""
_FOLDER_IN_TRACEBACK = re.compile(r'(File \\+")[^"]*/')


def project():
    return loaded(FOLDER / "workflows.py", "stored_project")


def dump(executions):
    """The text of a snapshot, with a row on each line."""
    sql("UPDATE durable_tasks_worker SET hostname = 'worker-1', pid = 1")
    head = {
        "migration": migration_names()[-1],
        "written_at": now().isoformat(),
        "executions": {label: str(handle.id) for label, handle in executions.items()},
        "sequences": dict(sql(_SEQUENCES)),
    }
    rows = [
        json.dumps([table, json.loads(row)])
        for table in tables()
        for (row,) in sql(f"SELECT row_to_json(t)::text FROM {table} t ORDER BY 1")
    ]
    lines = _FOLDER_IN_TRACEBACK.sub(r"\1", ",\n".join(rows))
    return f'{{"head": {json.dumps(head, indent=1)},\n"rows": [\n{lines}\n]}}\n'


def load(path):
    """Fill an empty schema, and set the kit's clock back to then. Returns the executions' ids.

    The rows stay as they were written, with the transaction ids of another cluster. Those are
    compared only for events numbered below a subscription's mark, so the sequences are restored.
    """
    snapshot = json.loads(path.read_text())
    head = snapshot["head"]
    migrate(head["migration"])
    with transaction.atomic():
        for table in tables():
            rows = [row for name, row in snapshot["rows"] if name == table]
            sql(
                f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %s)",
                [json.dumps(rows)],
            )
    for name, value in head["sequences"].items():
        sql("SELECT setval(%s, %s)", [name, value])
    set_clock(datetime.fromisoformat(head["written_at"]) - _now())
    return head["executions"]


def _now():
    return sql("SELECT statement_timestamp()")[0][0]
