from datetime import timedelta

from django.contrib import messages
from django.core.paginator import Paginator
from django.db import transaction
from django.forms import model_to_dict
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from durable_tasks import emit
from example_project.expenses.events import QuestionAnswered
from example_project.expenses.forms import ASK, AnswerForm, ExpenseForm, ReplyForm
from example_project.expenses.models import CardQuerySet, Expense
from example_project.expenses.roles import MANAGERS, Role
from example_project.expenses.workflows import request_approval
from example_project.timeline import timeline_of


@require_http_methods(["GET", "HEAD", "POST"])
def index(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return _index_page(request, ExpenseForm(initial={"answer_within": timedelta(days=1)}))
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
        return _detail_page(request, expense, form=form)
    cards = expense.cards.filter(role=form.cleaned_data["role"])
    # One transaction: the click is stored and delivered, or neither. The lock lets only the
    # first of two decisions find the card open.
    with transaction.atomic():
        card = cards.open().select_for_update(of=["self"]).first()
        if card:
            emit(form.event(expense.pk))
            if form.cleaned_data["answer"] != ASK:
                cards.update(answer=form.cleaned_data["answer"])
    if not card:
        messages.error(request, f"Your answer was not counted: {_why_closed(cards)}")
    return redirect(expense)


@require_POST
def reply(request: HttpRequest, pk: int) -> HttpResponse:
    expense = get_object_or_404(Expense, pk=pk)
    form = ReplyForm(request.POST)
    if not form.is_valid():
        return _detail_page(request, expense, reply_form=form)
    cards = expense.cards.filter(role=Role.APPROVER)
    if cards.open().exists():
        emit(QuestionAnswered(expense_id=expense.pk, text=form.cleaned_data["text"]))
    else:
        messages.error(request, f"Your reply was not sent: {_why_closed(cards)}")
    return redirect(expense)


@require_safe
def detail(request: HttpRequest, pk: int) -> HttpResponse:
    return _detail_page(request, get_object_or_404(Expense, pk=pk))


@require_safe
def resubmit(request: HttpRequest, pk: int) -> HttpResponse:
    """The form, filled in from an earlier expense. Sending it starts a new approval."""
    earlier = get_object_or_404(Expense, pk=pk)
    return _index_page(request, ExpenseForm(initial=model_to_dict(earlier)), earlier)


def _why_closed(cards: CardQuerySet) -> str:
    card = cards.first()
    if card is None:
        return "the card has not been posted yet."
    if card.answer:
        return "the card had already been answered."
    if card.role in MANAGERS and card.expense.status != Expense.Status.EXPIRED:
        return "the vote was over."
    return "the card had expired."


def _index_page(
    request: HttpRequest, form: ExpenseForm, earlier: Expense | None = None
) -> HttpResponse:
    page = Paginator(Expense.objects.order_by("-pk"), 12).get_page(request.GET.get("page"))
    return render(request, "expenses/index.html", {"form": form, "page": page, "earlier": earlier})


def _detail_page(
    request: HttpRequest,
    expense: Expense,
    form: AnswerForm | None = None,
    reply_form: ReplyForm | None = None,
) -> HttpResponse:
    approvers = expense.cards.filter(role=Role.APPROVER)
    context = {
        "expense": expense,
        "card": approvers.first(),
        "card_is_open": approvers.open().exists(),
        "ballots": expense.cards.filter(role__in=MANAGERS).order_by("pk"),
        "thread": expense.messages.all(),
        "form": form or AnswerForm(),
        "reply_form": reply_form or ReplyForm(),
        "timeline": timeline_of(expense.execution_id),
    }
    return render(request, "expenses/detail.html", context)
