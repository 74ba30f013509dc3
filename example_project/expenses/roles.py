from django.db.models import TextChoices


class Role(TextChoices):
    """Who can be asked for a decision."""

    APPROVER = "approver"
    TEAM = "team", "Team manager"
    FINANCE = "finance", "Finance manager"
    OPERATIONS = "operations", "Operations manager"


MANAGERS = (Role.TEAM, Role.FINANCE, Role.OPERATIONS)
