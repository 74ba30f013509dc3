"""`ctx.send`, whose refusal is recorded like any other outcome."""

from durable_tasks.protocol.records import SendRecord
from durable_tasks.replay.core.calls import SaveCall


class SendCall(SaveCall):
    def read(self, record: SendRecord) -> None:
        if refusal := record.refusal:
            raise refusal._of(record.id)
