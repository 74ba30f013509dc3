"""Three expenses, each sent through the site's own views and won by a different branch."""

from django.contrib.auth import get_user_model
from django.test import Client
from django.urls import reverse

from durable_tasks import Status, get_execution
from durable_tasks.models import Subscription
from durable_tasks.states import ENDED
from example_project.expenses.models import BankTransfer, Card, Expense
from example_project.timeline import timeline_of
from scripts.demo.stage import LEASE_SECONDS, Stage


def play(stage: Stage) -> None:
    browser = Client()
    browser.force_login(get_user_model().objects.create_user("demo"))
    decision_wins(stage, browser)
    reply_wins(stage, browser)
    timeout_wins(stage, browser)


def decision_wins(stage: Stage, browser: Client) -> None:
    stage.announce("1. A decision wins, and the worker is killed in the middle of paying")
    # This worker's bank never answers, so the kill cannot come too late.
    stage.start_worker(bank_delay=3600)
    expense = submit(stage, browser, "Train to the conference", "84.50", seconds=3600)
    stage.say("The approver approves.")
    answer(browser, expense, Card.Answer.APPROVE)
    stage.wait_for("the payment", BankTransfer.objects.exists)
    stage.say("The bank has sent the money, but the worker has not heard back yet.")
    stage.kill_worker()
    stage.start_worker()
    stage.say(f"It takes over once the dead one has been silent for {LEASE_SECONDS}s.")

    finish(stage, expense, winner="decision", status=Expense.Status.PAID)
    stage.check("requests to the bank", sum(t.requests for t in BankTransfer.objects.all()), 2)
    stage.check("transfers made", BankTransfer.objects.count(), 1)


def reply_wins(stage: Stage, browser: Client) -> None:
    stage.announce("2. A reply wins")
    question = "Is there a receipt?"
    expense = submit(stage, browser, "Team lunch", "132.00", seconds=3600)
    stage.say(f"The approver asks: {question}")
    answer(browser, expense, Card.Answer.ASK, question)

    finish(stage, expense, winner="reply", status=Expense.Status.RETURNED)
    stage.check("the submitter reads", expense.feedback, question)


def timeout_wins(stage: Stage, browser: Client) -> None:
    stage.announce("3. The timeout wins")
    expense = submit(stage, browser, "Standing desk", "420.00", seconds=2)
    stage.say("Nobody answers within its 2 seconds.")

    finish(stage, expense, winner="timeout", status=Expense.Status.EXPIRED)
    page = answer(browser, expense, Card.Answer.APPROVE)
    stage.check("a late approval is refused", "the card had expired" in page, True)


def submit(stage: Stage, browser: Client, description: str, amount: str, seconds: int) -> Expense:
    form = {"description": description, "amount": amount, "answer_within": seconds}
    browser.post(reverse("expenses:index"), form)
    expense = Expense.objects.get(description=description)
    stage.say(f"Submitted: {description}, ${amount}.")
    unposted = Expense.objects.filter(pk=expense.pk, status=Expense.Status.SUBMITTED)
    stage.wait_for("the card", lambda: not unposted.exists())
    return expense


def answer(browser: Client, expense: Expense, choice: str, comment: str = "") -> str:
    """Click a button on the card, and return the page that follows."""
    url = reverse("expenses:answer", args=[expense.pk])
    return browser.post(url, {"answer": choice, "comment": comment}, follow=True).content.decode()


def finish(stage: Stage, expense: Expense, *, winner: str, status: str) -> None:
    assert expense.execution_id
    handle = get_execution(expense.execution_id)
    stage.wait_for("the end of the workflow", lambda: handle.status() in ENDED)
    timeline = timeline_of(handle.id)
    assert timeline
    stage.say()
    for entry in timeline.entries:
        stage.say(f"{entry.offset:>7}  {entry.key:<20} {entry.summary}")
    stage.say()

    expense.refresh_from_db()
    stage.check("execution", handle.status(), Status.SUCCEEDED)
    stage.check("winner", handle.result(), winner)
    stage.check("expense", expense.status, status)
    stage.check("subscriptions left", Subscription.objects.count(), 0)
