from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("durable_tasks", "0003_refresh_timers"),
    ]

    operations = [
        migrations.CreateModel(
            name="Confirmation",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("used_at", models.DateTimeField()),
                ("inputs", models.TextField()),
                ("report", models.TextField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
    ]
