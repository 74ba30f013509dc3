from typing import TYPE_CHECKING, Any

from django import forms

from durable_tasks import Event
from example_project.expenses.events import ExpenseDecided, QuestionAsked
from example_project.expenses.models import Card, Expense

if TYPE_CHECKING:
    ExpenseModelForm = forms.ModelForm[Expense]
else:
    ExpenseModelForm = forms.ModelForm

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
        help_texts = {"answer_within": "Choose 15 seconds to watch it expire."}
        widgets = {
            "description": forms.TextInput({"placeholder": "e.g. Train to the conference"}),
            "amount": forms.NumberInput({"placeholder": "e.g. 84.50"}),
            "answer_within": forms.Select(choices=DEADLINES),
            "note": forms.Textarea({"rows": 3}),
        }


class AnswerForm(forms.Form):
    answer = forms.ChoiceField(choices=Card.Answer.choices)
    comment = forms.CharField(required=False, max_length=1000)

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if data.get("answer") == Card.Answer.ASK and data.get("comment") == "":
            self.add_error("comment", "Type your question first.")
        return data

    def event(self, expense_id: int) -> Event:
        answer, comment = self.cleaned_data["answer"], self.cleaned_data["comment"]
        if answer == Card.Answer.ASK:
            return QuestionAsked(expense_id=expense_id, text=comment)
        approved = answer == Card.Answer.APPROVE
        return ExpenseDecided(expense_id=expense_id, approved=approved, comment=comment)
