from django.core.paginator import Paginator
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from durable_tasks import Status, get_execution
from example_project.imports.forms import UploadForm
from example_project.imports.models import Batch, Import, Item
from example_project.imports.progress import progress_of
from example_project.imports.reader import Row
from example_project.imports.workflows import run_import
from example_project.timeline import timeline_of

BATCH_SIZE = 50


@require_http_methods(["GET", "HEAD", "POST"])
def index(request: HttpRequest) -> HttpResponse:
    form = UploadForm(request.POST, request.FILES) if request.method == "POST" else UploadForm()
    if form.is_valid():
        return redirect(_start(form.cleaned_data["file"].name, form.rows))
    context = {
        "form": form,
        "page": Paginator(Import.objects.order_by("-pk"), 12).get_page(request.GET.get("page")),
        "item_count": Item.objects.count(),
    }
    return render(request, "imports/index.html", context)


@require_POST
def sample(request: HttpRequest) -> HttpResponse:
    rows = [Row(f"BOLT-{size}", f"Bolt, size {size}", 10) for size in range(1, 2001)]
    return redirect(_start("Sample delivery", rows))


@require_safe
def detail(request: HttpRequest, pk: int) -> HttpResponse:
    source = get_object_or_404(Import, pk=pk)
    context = {
        "source": source,
        "progress": progress_of(source),
        "timeline": timeline_of(source.execution_id),
    }
    return render(request, "imports/detail.html", context)


@require_POST
def retry(request: HttpRequest, pk: int) -> HttpResponse:
    source = get_object_or_404(Import, pk=pk)
    progress = progress_of(source)
    if progress and progress.status == Status.FAILED:
        assert source.execution_id
        get_execution(source.execution_id).retry()
    return redirect(source)


@transaction.atomic
def _start(filename: str, rows: list[Row]) -> Import:
    source = Import.objects.create(filename=filename, row_count=len(rows))
    Batch.objects.bulk_create(
        Batch(source=source, rows=rows[first : first + BATCH_SIZE])
        for first in range(0, len(rows), BATCH_SIZE)
    )
    source.execution_id = run_import.start(source.pk).id
    source.save(update_fields=["execution_id"])
    return source
