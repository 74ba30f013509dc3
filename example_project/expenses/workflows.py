"""The approval of one expense.

The body runs again from the top each time it resumes, so it only makes `ctx` calls and chooses
between them. Everything that reads or changes the world is in steps.py.
"""

from durable_tasks import Context, TimedOut, Winner, task
from example_project.expenses import steps
from example_project.expenses.events import ExpenseDecided, QuestionAsked


@task(name="expenses.request_approval")
def request_approval(ctx: Context, expense_id: int) -> str:
    # Listen first, then ask. Nobody can answer before the card exists, so no answer is missed,
    # even one that comes before the step has returned.
    decision = ctx.subscribe("decision", ExpenseDecided.where(expense_id=expense_id))
    reply = ctx.subscribe("reply", QuestionAsked.where(expense_id=expense_id))
    expires_at = ctx.step("post-card", steps.post_card, expense_id)

    # No thread waits here. Whichever worker is running when something happens carries on.
    winner = ctx.wait_for_any("answer", decision=decision, reply=reply, timeout=expires_at)

    match winner:
        case Winner("decision", ExpenseDecided(approved=True)):
            reference = ctx.step("pay", steps.pay, expense_id)
            ctx.step("mark-paid", steps.mark_paid, expense_id, reference)
        case Winner("decision", ExpenseDecided(comment=comment)):
            ctx.step("reject", steps.reject, expense_id, comment)
        case Winner("reply", QuestionAsked(text=text)):
            ctx.step("return-to-submitter", steps.return_to_submitter, expense_id, text)
        case TimedOut():
            ctx.step("expire", steps.expire, expense_id)
    return winner.key
