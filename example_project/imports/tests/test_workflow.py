import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse
from pytest_django.asserts import assertContains

from durable_tasks import PermanentError, get_execution
from durable_tasks.models import Execution
from example_project.imports import steps, views
from example_project.imports.models import Import, Item
from example_project.timeline import timeline_of


@pytest.fixture
def upload(admin_client):
    def post(text):
        file = SimpleUploadedFile("delivery.csv", f"sku,name,quantity\n{text}".encode())
        return admin_client.post(reverse("imports:index"), {"file": file})

    return post


@pytest.fixture
def source(upload, monkeypatch):
    """An import of six batches, each of which adds 1 nut and 10 bolts."""
    monkeypatch.setattr(views, "BATCH_SIZE", 2)
    upload("NUT,Nut,1\nBOLT,Bolt,10\n" * 6)
    return Import.objects.get()


def stock():
    return dict(Item.objects.values_list("sku", "quantity"))


def test_every_row_is_booked_once_despite_a_crash(source, durable):
    durable.crash_after("book")
    durable.advance("1m", replay_each_step=True)

    assert get_execution(source.execution_id).result() == 12
    assert "Every child has ended" in [e.summary for e in timeline_of(source.execution_id).entries]
    assert stock() == {"NUT": 6, "BOLT": 60}


def test_failed_batch_shows_on_the_bar_and_is_retried_alone(source, durable, admin_client):
    broken = {source.batches.earliest("pk").pk}

    def book(batch_id):
        if batch_id in broken:
            raise PermanentError("The stock list is locked.")
        return steps.book(batch_id)

    durable.stub_step("book", side_effect=book)
    durable.advance("1m")
    page = admin_client.get(source.get_absolute_url())
    assertContains(page, '<progress value="5" max="6"')
    assertContains(page, "1 failed")

    broken.clear()
    admin_client.post(reverse("imports:retry", args=[source.pk]))
    durable.advance("1m")
    assertContains(admin_client.get(source.get_absolute_url()), "Every row is imported")
    assert stock() == {"NUT": 6, "BOLT": 60}


def test_file_with_a_bad_row_starts_nothing(upload):
    assertContains(upload("NUT,Nut,1\nBOLT,Bolt,many\n"), "Line 3: the quantity")
    assert not Execution.objects.exists()
