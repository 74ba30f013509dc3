from django.db import models
from django.db.models.functions import Now
from django.urls import reverse


class Item(models.Model):
    sku = models.CharField(max_length=40, unique=True)
    name = models.CharField(max_length=120)
    quantity = models.PositiveBigIntegerField(default=0)

    def __str__(self) -> str:
        return self.sku


class Import(models.Model):
    filename = models.CharField(max_length=255)
    row_count = models.PositiveIntegerField()
    uploaded_at = models.DateTimeField(db_default=Now())
    execution_id = models.UUIDField(null=True, editable=False)
    finished = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.filename

    def get_absolute_url(self) -> str:
        return reverse("imports:detail", args=[self.pk])


class Batch(models.Model):
    """The rows of one child. They stay here, so that the history holds only their id."""

    source = models.ForeignKey(Import, on_delete=models.CASCADE, related_name="batches")
    rows = models.JSONField()

    def __str__(self) -> str:
        return f"Batch {self.pk}"
