from durable_tasks import Event


class PaymentReceived(Event, name="orders.payment_received"):
    order_id: int
    reference: str


class OrderShipped(Event, name="orders.shipped"):
    order_id: int
