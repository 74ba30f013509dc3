import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("expenses", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Message",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("question", "The approver asked"),
                            ("reply", "The submitter replied"),
                            ("reminder", "Reminder to the approver"),
                        ],
                        max_length=10,
                    ),
                ),
                ("text", models.TextField()),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.AddField(
            model_name="card",
            name="role",
            field=models.CharField(
                choices=[
                    ("approver", "Approver"),
                    ("team", "Team manager"),
                    ("finance", "Finance manager"),
                    ("operations", "Operations manager"),
                ],
                default="approver",
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="card",
            name="answer",
            field=models.CharField(
                blank=True, choices=[("approve", "Approved"), ("reject", "Rejected")], max_length=10
            ),
        ),
        migrations.AlterField(
            model_name="card",
            name="expense",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="cards",
                to="expenses.expense",
            ),
        ),
        migrations.AlterField(
            model_name="expense",
            name="status",
            field=models.CharField(
                choices=[
                    ("submitted", "Submitted"),
                    ("waiting", "Awaiting approval"),
                    ("paid", "Paid"),
                    ("rejected", "Rejected"),
                    ("returned", "Question asked"),
                    ("escalated", "Escalated"),
                    ("expired", "Expired"),
                ],
                default="submitted",
                max_length=20,
            ),
        ),
        migrations.AddConstraint(
            model_name="card",
            constraint=models.UniqueConstraint(fields=("expense", "role"), name="one_card_a_role"),
        ),
        migrations.AddField(
            model_name="message",
            name="expense",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="messages",
                to="expenses.expense",
            ),
        ),
    ]
