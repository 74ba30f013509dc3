from typing import TYPE_CHECKING, Any

from django import forms

from durable_tasks import Event
from example_project.expenses.events import ExpenseDecided, QuestionAsked
from example_project.expenses.models import Card, Expense
from example_project.expenses.roles import MANAGERS, Role

if TYPE_CHECKING:
    ExpenseModelForm = forms.ModelForm[Expense]
else:
    ExpenseModelForm = forms.ModelForm

ASK = "ask"
DEADLINES = [
    ("00:00:15", "15 seconds"),
    ("00:05:00", "5 minutes"),
    ("1 00:00:00", "24 hours"),
    ("7 00:00:00", "7 days"),
]


class ExpenseForm(ExpenseModelForm):
    class Meta:
        model = Expense
        fields = ["description", "amount", "answer_within", "note"]
        labels = {
            "description": "What was it for?",
            "amount": "Amount ($)",
            "answer_within": "Time allowed for an answer",
            "note": "Note for the approver (optional)",
        }
        help_texts = {"answer_within": "Choose 15 seconds to watch it go to the managers."}
        widgets = {
            "description": forms.TextInput({"placeholder": "e.g. Train to the conference"}),
            "amount": forms.NumberInput({"placeholder": "e.g. 84.50"}),
            "answer_within": forms.Select(choices=DEADLINES),
            "note": forms.Textarea({"rows": 3}),
        }


class AnswerForm(forms.Form):
    # One visitor plays every role here. A real site takes the role from `request.user`.
    role = forms.TypedChoiceField(
        choices=Role.choices, coerce=Role, required=False, empty_value=Role.APPROVER
    )
    answer = forms.ChoiceField(choices=[*Card.Answer.choices, (ASK, "Ask a question")])
    comment = forms.CharField(required=False, max_length=1000)

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if data.get("answer") == ASK and data.get("role") in MANAGERS:
            self.add_error("answer", "A manager can only approve or reject.")
        elif data.get("answer") == ASK and data.get("comment") == "":
            self.add_error("comment", "Type your question first.")
        return data

    def event(self, expense_id: int) -> Event:
        data = self.cleaned_data
        if data["answer"] == ASK:
            return QuestionAsked(expense_id=expense_id, text=data["comment"])
        return ExpenseDecided(
            expense_id=expense_id,
            approved=data["answer"] == Card.Answer.APPROVE,
            comment=data["comment"],
            role=data["role"],
        )


class ReplyForm(forms.Form):
    text = forms.CharField(
        label="Your reply, as the submitter", max_length=1000, widget=forms.Textarea({"rows": 2})
    )
