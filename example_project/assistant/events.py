from durable_tasks import Event


class Asked(Event, name="assistant.asked"):
    turn_id: int


class StopPressed(Event, name="assistant.stop_pressed"):
    turn_id: int


class RefundDecided(Event, name="assistant.refund_decided"):
    refund_id: int
    approved: bool
