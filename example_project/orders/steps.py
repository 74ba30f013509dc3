"""The side effects of an order. Those that count stock run as atomic steps, so exactly once."""

from django.db.models import F

from example_project.orders import provider
from example_project.orders.models import Order, Product


def reserve_stock(order_id: int) -> bool:
    """False if too few are left."""
    order = Order.objects.get(pk=order_id)
    enough = Product.objects.filter(pk=order.product_id, stock__gte=order.quantity)
    if not enough.update(stock=F("stock") - order.quantity):
        return False
    _update(order_id, status=Order.Status.RESERVED, reserved=order.quantity)
    return True


def mark_paid(order_id: int, reference: str) -> None:
    _update(order_id, status=Order.Status.PAID, payment_reference=reference)


def mark_shipped(order_id: int) -> None:
    _update(order_id, status=Order.Status.SHIPPED)


def refund_if_paid(order_id: int) -> bool:
    return provider.void_or_refund(order_id)


def close(order_id: int, status: Order.Status, refunded: bool) -> None:
    """Put back whatever was reserved, and say how the order ended."""
    order = Order.objects.get(pk=order_id)
    Product.objects.filter(pk=order.product_id).update(stock=F("stock") + order.reserved)
    _update(order_id, status=status, reserved=0, refunded=refunded)


def _update(order_id: int, **fields: object) -> None:
    Order.objects.filter(pk=order_id).update(**fields)
