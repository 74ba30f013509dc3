"""What an approver can do with a card. The names are pinned, so the classes are free to move."""

from durable_tasks import Event


class ExpenseDecided(Event, name="expenses.decided"):
    expense_id: int
    approved: bool
    comment: str = ""


class QuestionAsked(Event, name="expenses.question_asked"):
    expense_id: int
    text: str
