from django.db import models


class Note(models.Model):
    """Something for steps to write, and the way that worker processes report to a test."""

    text = models.TextField()
    pid = models.IntegerField(default=0)

    def __str__(self):
        return self.text
