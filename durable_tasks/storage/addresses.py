"""Finding a record or a subscription by its address, in SQL."""

from durable_tasks.storage.postgres import db

ADDRESS = "execution_id, continuation, key, occurrence, branch"
ADDRESS_COLUMNS = (
    "execution_id uuid, continuation int, key text, occurrence int, branch text, ordinal int"
)


def at_address(table: str) -> str:
    """The condition that a row of `table` has the address in `given`, ordinal aside."""
    owner, *rest = ADDRESS.split(", ")
    same = [db.by_key(f"{table}.{owner}", f"given.{owner}")]
    return " AND ".join(same + [f"{table}.{column} = given.{column}" for column in rest])


def step_at(alias: str, ordinal: str = "given.ordinal") -> str:
    """A FROM item for the record at the address in `given`."""
    condition = f"{at_address(alias)} AND {alias}.ordinal = {ordinal}"
    return db.lookup("durable_tasks_step", alias, condition)
