"""One order, from checkout to shipment. Every other way out gives back the money and the stock."""

from datetime import timedelta

from durable_tasks import Cancelled, Context, WaitTimeout, task
from example_project.orders import steps
from example_project.orders.events import OrderShipped, PaymentReceived
from example_project.orders.models import Order

TIME_TO_PAY = timedelta(minutes=30)


@task(name="orders.fulfil_order")
def fulfil_order(ctx: Context, order_id: int) -> str:
    try:
        # The webhook can come before any worker gets here, so look back to `start()`.
        paid = PaymentReceived.where(order_id=order_id).since(ctx.created_at)
        payment = ctx.subscribe("payment", paid)
        shipment = ctx.subscribe("shipment", OrderShipped.where(order_id=order_id))

        if not ctx.using(atomic=True).step("reserve-stock", steps.reserve_stock, order_id):
            return undo(ctx, order_id, Order.Status.SOLD_OUT)
        reference = payment.wait(timeout=TIME_TO_PAY).reference
        ctx.step("mark-paid", steps.mark_paid, order_id, reference)
        shipment.wait()
    except WaitTimeout:
        return undo(ctx, order_id, Order.Status.EXPIRED)
    except Cancelled:
        undo(ctx, order_id, Order.Status.CANCELLED)
        raise
    # The parcel has left, so it is too late to cancel.
    with ctx.shield():
        ctx.step("mark-shipped", steps.mark_shipped, order_id)
    return Order.Status.SHIPPED.value


def undo(ctx: Context, order_id: int, status: Order.Status) -> str:
    # Shielded, so that a cancel cannot cut short the undoing of an expired or sold-out order.
    with ctx.shield():
        # Also when no webhook has come: the customer may have paid a moment ago.
        refunded = ctx.step("refund", steps.refund_if_paid, order_id)
        ctx.using(atomic=True).step("close", steps.close, order_id, status, refunded)
    return status.value
