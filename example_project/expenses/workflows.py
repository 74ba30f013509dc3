"""The approval of one expense.

The body runs again from the top each time it resumes, so it only makes `ctx` calls and chooses
between them. Everything that reads or changes the world is in steps.py.
"""

from datetime import timedelta

from durable_tasks import Context, EventFilter, TimedOut, WaitTimeout, Winner, task
from example_project.expenses import steps
from example_project.expenses.events import ExpenseDecided, QuestionAnswered, QuestionAsked
from example_project.expenses.roles import MANAGERS, Role

REMIND_EVERY = timedelta(hours=4)
TIME_FOR_MANAGERS = timedelta(days=3)


@task(name="expenses.request_approval")
def request_approval(ctx: Context, expense_id: int) -> str:
    decision = ask_approver(ctx, expense_id) or ask_managers(ctx, expense_id)
    if decision is None:
        ctx.step("expire", steps.expire, expense_id)
        return "expired"
    if not decision.approved:
        ctx.step("reject", steps.reject, expense_id, decision.comment)
        return "rejected"
    # A cancel between these two would leave money sent and not booked.
    with ctx.shield():
        reference = ctx.step("pay", steps.pay, expense_id)
        ctx.step("mark-paid", steps.mark_paid, expense_id, reference)
    return "paid"


def ask_approver(ctx: Context, expense_id: int) -> ExpenseDecided | None:
    """Pass messages on and send reminders until there is a decision. None if time runs out."""
    atomic = ctx.using(atomic=True)
    # Listen first, then ask, so that the quickest answer is not missed. Mailboxes, unlike
    # subscriptions, stay open when they lose a race, and keep what comes between two rounds.
    decisions = ctx.listen("decision", _decided_by(Role.APPROVER, expense_id))
    questions = ctx.listen("question", QuestionAsked.where(expense_id=expense_id))
    replies = ctx.listen("reply", QuestionAnswered.where(expense_id=expense_id))
    expires_at = atomic.step("post-card", steps.post_card, expense_id, ctx.now("asked-at"))

    # A timer and a fixed deadline, so that a lively thread postpones neither.
    reminder = ctx.timer("reminder", REMIND_EVERY)
    while True:
        # No thread waits here. Whichever worker is running when something happens carries on.
        winner = ctx.wait_for_any(
            "answer",
            decision=decisions,
            question=questions,
            reply=replies,
            reminder=reminder,
            timeout=expires_at,
        )
        match winner:
            case Winner("decision", ExpenseDecided() as decision):
                return decision
            case Winner("question", QuestionAsked(text=text)):
                atomic.step("forward-question", steps.forward_question, expense_id, text)
            case Winner("reply", QuestionAnswered(text=text)):
                atomic.step("forward-reply", steps.forward_reply, expense_id, text)
            case Winner("reminder"):
                atomic.step("remind", steps.remind, expense_id)
                reminder = ctx.timer("reminder", REMIND_EVERY)
            case TimedOut():
                return None


def ask_managers(ctx: Context, expense_id: int) -> ExpenseDecided | None:
    """The decision on which two of the three agree. None if time runs out."""
    # A branch for each manager, so that nobody counts twice.
    ballots = {
        role.value: ctx.listen(role.value, _decided_by(role, expense_id)) for role in MANAGERS
    }
    expires_at = ctx.now("escalated-at") + TIME_FOR_MANAGERS
    ctx.using(atomic=True).step("escalate", steps.escalate, expense_id, expires_at)
    try:
        votes = ctx.wait_for_some("two-votes", 2, timeout=expires_at, **ballots)
        first, second = votes.values()
        if first.approved == second.approved:
            return second
        [tie_breaker] = ballots.keys() - votes.keys()
        return ballots[tie_breaker].wait(timeout=expires_at)
    except WaitTimeout:
        return None


def _decided_by(role: Role, expense_id: int) -> EventFilter[ExpenseDecided]:
    return ExpenseDecided.where(expense_id=expense_id, role=role)
