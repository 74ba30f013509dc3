from django.db.models import F

from example_project.imports.models import Batch, Import, Item
from example_project.imports.reader import Row


def list_batches(import_id: int) -> list[int]:
    batches = Batch.objects.filter(source_id=import_id).order_by("pk")
    return list(batches.values_list("pk", flat=True))


def book(batch_id: int) -> int:
    """Add the batch's quantities to the stock, and return how many rows it had."""
    rows = [Row(*row) for row in Batch.objects.get(pk=batch_id).rows]
    # In one order, so that two batches with the same items cannot deadlock.
    for row in sorted(rows):
        item, created = Item.objects.get_or_create(
            sku=row.sku, defaults={"name": row.name, "quantity": row.quantity}
        )
        if not created:
            Item.objects.filter(pk=item.pk).update(quantity=F("quantity") + row.quantity)
    return len(rows)


def finish(import_id: int) -> None:
    Import.objects.filter(pk=import_id).update(finished=True)
