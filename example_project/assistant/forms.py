from typing import Any
from uuid import uuid4, uuid5

from django import forms


class QuestionForm(forms.Form):
    text = forms.CharField(
        label="Your message",
        max_length=2000,
        widget=forms.Textarea({"rows": 2, "autofocus": True, "placeholder": "Ask a question"}),
    )
    # The same in both requests of a double click.
    token = forms.UUIDField(initial=uuid4, widget=forms.HiddenInput)

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if not self.errors:
            # Other text from the same form, as after the Back button, is another question.
            data["token"] = uuid5(data["token"], data["text"])
        return data
