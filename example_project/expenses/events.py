"""What people can do about an expense. The names are pinned, so the classes are free to move."""

from durable_tasks import Event
from example_project.expenses.roles import Role


class ExpenseDecided(Event, name="expenses.decided"):
    expense_id: int
    approved: bool
    comment: str = ""
    role: Role = Role.APPROVER


class QuestionAsked(Event, name="expenses.question_asked"):
    expense_id: int
    text: str


class QuestionAnswered(Event, name="expenses.question_answered"):
    expense_id: int
    text: str
