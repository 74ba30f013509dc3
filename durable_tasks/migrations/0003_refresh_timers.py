from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("durable_tasks", "0002_vacuum_early"),
    ]

    operations = [
        migrations.AddField(
            model_name="taskcode",
            name="refresh_skipped",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="taskcode",
            name="refresh_timer_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="taskcode",
            name="refresh_timer_id",
            field=models.UUIDField(null=True),
        ),
    ]
