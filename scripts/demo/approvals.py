"""Three expenses, each sent through the site's own views with races won by different branches."""

from django.contrib.auth import get_user_model
from django.test import Client
from django.urls import reverse

from durable_tasks import Status, get_execution
from durable_tasks.models import Subscription
from durable_tasks.states import ENDED
from example_project.expenses.forms import ASK
from example_project.expenses.models import BankTransfer, Card, Expense
from example_project.expenses.roles import MANAGERS, Role
from scripts.demo.stage import LEASE_SECONDS, Stage
from scripts.demo.timeline import timeline_of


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

    finish(stage, expense, winners=["decision"], status=Expense.Status.PAID)
    stage.check("requests to the bank", sum(t.requests for t in BankTransfer.objects.all()), 2)
    stage.check("transfers made", BankTransfer.objects.count(), 1)


def reply_wins(stage: Stage, browser: Client) -> None:
    stage.announce("2. A question and its reply win, and the approval keeps waiting")
    question, reply = "Is there a receipt?", "No, it was lost."
    expense = submit(stage, browser, "Team lunch", "132.00", seconds=3600)
    stage.say(f"The approver asks: {question}")
    answer(browser, expense, ASK, question)
    stage.wait_for("the question", expense.messages.exists)
    stage.say(f"The submitter replies: {reply}")
    browser.post(reverse("expenses:reply", args=[expense.pk]), {"text": reply})
    stage.wait_for("the reply", lambda: expense.messages.count() == 2)
    stage.say("The approver rejects.")
    answer(browser, expense, Card.Answer.REJECT)

    winners = ["question", "reply", "decision"]
    finish(stage, expense, winners=winners, status=Expense.Status.REJECTED)
    stage.check("the thread", [entry.text for entry in expense.messages.all()], [question, reply])


def timeout_wins(stage: Stage, browser: Client) -> None:
    stage.announce("3. The timeout wins, and two of three managers decide")
    expense = submit(stage, browser, "Standing desk", "420.00", seconds=2)
    stage.say("Nobody answers within its 2 seconds.")
    stage.wait_for("the escalation", expense.cards.filter(role__in=MANAGERS).exists)
    page = answer(browser, expense, Card.Answer.APPROVE)
    stage.check("the approver's late click is refused", "the card had expired" in page, True)
    for role in MANAGERS[:2]:
        stage.say(f"The {role.label.lower()} approves.")
        answer(browser, expense, Card.Answer.APPROVE, role=role)

    finish(stage, expense, winners=["the timeout"], status=Expense.Status.PAID)


def submit(stage: Stage, browser: Client, description: str, amount: str, seconds: int) -> Expense:
    form = {"description": description, "amount": amount, "answer_within": seconds}
    browser.post(reverse("expenses:index"), form)
    expense = Expense.objects.get(description=description)
    stage.say(f"Submitted: {description}, ${amount}.")
    unposted = Expense.objects.filter(pk=expense.pk, status=Expense.Status.SUBMITTED)
    stage.wait_for("the card", lambda: not unposted.exists())
    return expense


def answer(
    browser: Client, expense: Expense, choice: str, comment: str = "", role: Role = Role.APPROVER
) -> str:
    """Click a button on the card, and return the page that follows."""
    url = reverse("expenses:answer", args=[expense.pk])
    form = {"answer": choice, "comment": comment, "role": role}
    return browser.post(url, form, follow=True).content.decode()


def finish(stage: Stage, expense: Expense, *, winners: list[str], status: str) -> None:
    assert expense.execution_id
    handle = get_execution(expense.execution_id)
    stage.wait_for("the end of the workflow", lambda: handle.status() in ENDED)
    timeline = timeline_of(handle.id)
    stage.say()
    for line in timeline:
        stage.say(f"{line.seconds:>+7.2f}s  {line.key:<20} {line.summary}")
    stage.say()

    expense.refresh_from_db()
    stage.check("execution", handle.status(), Status.SUCCEEDED)
    races = [line.summary for line in timeline if line.key == "answer"]
    stage.check("winners", [race.removeprefix("Race won by ") for race in races], winners)
    stage.check("expense", expense.status, status)
    stage.check("subscriptions left", Subscription.objects.count(), 0)
