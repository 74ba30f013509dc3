from datetime import timedelta

from django.contrib import messages
from django.core.paginator import Paginator
from django.db import transaction
from django.forms import model_to_dict
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from durable_tasks import emit
from example_project.expenses.forms import AnswerForm, ExpenseForm
from example_project.expenses.models import Card, Expense
from example_project.expenses.workflows import request_approval
from example_project.timeline import timeline_of


@require_http_methods(["GET", "HEAD", "POST"])
def index(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return _index_page(request, ExpenseForm(initial={"answer_within": timedelta(minutes=5)}))
    form = ExpenseForm(request.POST)
    if not form.is_valid():
        return _index_page(request, form)
    # One transaction: there is never an expense without its workflow, or the reverse.
    with transaction.atomic():
        expense = form.save()
        expense.execution_id = request_approval.start(expense.pk).id
        expense.save(update_fields=["execution_id"])
    return redirect(expense)


@require_POST
def answer(request: HttpRequest, pk: int) -> HttpResponse:
    expense = get_object_or_404(Expense, pk=pk)
    form = AnswerForm(request.POST)
    if not form.is_valid():
        return _detail_page(request, expense, form)
    # One transaction: the click is stored and delivered, or neither. The lock lets only the
    # first of two clicks find the card open.
    with transaction.atomic():
        card = Card.objects.open().select_for_update(of=["self"]).filter(expense=expense).first()
        if card:
            card.answer = form.cleaned_data["answer"]
            card.save(update_fields=["answer"])
            emit(form.event(expense.pk))
    if not card:
        messages.error(request, f"Your answer was not counted: {_why_closed(expense)}")
    return redirect(expense)


@require_safe
def detail(request: HttpRequest, pk: int) -> HttpResponse:
    return _detail_page(request, get_object_or_404(Expense, pk=pk), AnswerForm())


@require_safe
def resubmit(request: HttpRequest, pk: int) -> HttpResponse:
    """The form, filled in from an earlier expense. Sending it starts a new approval."""
    earlier = get_object_or_404(Expense, pk=pk)
    return _index_page(request, ExpenseForm(initial=model_to_dict(earlier)), earlier)


def _why_closed(expense: Expense) -> str:
    card = Card.objects.filter(expense=expense).first()
    if card is None or expense.status == Expense.Status.SUBMITTED:
        return "the card has not been posted yet."
    return "the card had already been answered." if card.answer else "the card had expired."


def _index_page(
    request: HttpRequest, form: ExpenseForm, earlier: Expense | None = None
) -> HttpResponse:
    page = Paginator(Expense.objects.order_by("-pk"), 12).get_page(request.GET.get("page"))
    return render(request, "expenses/index.html", {"form": form, "page": page, "earlier": earlier})


def _detail_page(request: HttpRequest, expense: Expense, form: AnswerForm) -> HttpResponse:
    cards = Card.objects.filter(expense=expense)
    context = {
        "expense": expense,
        "card": cards.first(),
        "card_is_open": cards.open().exists(),
        "form": form,
        "timeline": timeline_of(expense.execution_id),
    }
    return render(request, "expenses/detail.html", context)
