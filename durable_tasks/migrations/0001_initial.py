import django.db.models.deletion
from django.db import migrations, models

import durable_tasks.models.base


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Execution",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("task_name", models.TextField()),
                ("queue", models.TextField()),
                ("priority", models.IntegerField(db_default=0)),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("pending", "Pending"),
                            ("running", "Running"),
                            ("waiting", "Waiting"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        db_default="pending",
                    ),
                ),
                ("tags", models.JSONField(null=True)),
                ("arguments", models.TextField()),
                ("captured", models.TextField(null=True)),
                ("result", models.TextField(null=True)),
                ("error", models.TextField(null=True)),
                ("failed_step_id", models.BigIntegerField(null=True)),
                ("created_at", models.DateTimeField()),
                ("created_xid", models.BigIntegerField()),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("ready_at", models.DateTimeField(null=True)),
                ("wake_at", models.DateTimeField(null=True)),
                ("waiting_on", models.TextField(null=True)),
                ("awaited", models.IntegerField(db_default=0)),
                ("worker_id", models.UUIDField(null=True)),
                ("claim", models.BigIntegerField(null=True)),
                ("attempt", models.IntegerField(db_default=1)),
                ("crashes", models.IntegerField(db_default=0)),
                ("continuation", models.IntegerField(db_default=0)),
                ("dedupe_key", models.TextField(null=True)),
                ("dedupe_round", models.IntegerField(null=True)),
                ("detached", models.BooleanField(db_default=False)),
                ("watched", models.BooleanField(db_default=False)),
                ("map_id", models.UUIDField(null=True)),
                ("map_index", models.IntegerField(null=True)),
                ("map_limit", models.IntegerField(null=True)),
                ("held", models.BooleanField(db_default=False)),
                ("limit_group", models.TextField(null=True)),
                ("rate_group", models.TextField(null=True)),
                ("parked_behind", models.TextField(null=True)),
                ("debounced", models.BooleanField(db_default=False)),
                ("expires_at", models.DateTimeField(null=True)),
                (
                    "cancellation",
                    models.TextField(
                        choices=[("requested", "Requested"), ("delivered", "Delivered")], null=True
                    ),
                ),
                ("cancel_reason", models.TextField(db_default="")),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="children",
                        to="durable_tasks.execution",
                    ),
                ),
            ],
            options={
                "permissions": [
                    ("retry_execution", "Can retry a failed execution"),
                    ("cancel_execution", "Can cancel an execution"),
                    ("run_execution_now", "Can end an execution's delay, backoff or sleep"),
                ],
                "abstract": False,
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Release",
            fields=[
                ("digest", models.TextField(primary_key=True, serialize=False)),
                ("fingerprints", models.JSONField()),
                ("ranked_at", models.DateTimeField()),
                ("seen_at", models.DateTimeField()),
            ],
            options={
                "abstract": False,
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="TaskCode",
            fields=[
                ("task_name", models.TextField(primary_key=True, serialize=False)),
                ("fingerprint", models.TextField()),
                ("refresh_below", models.BigIntegerField(null=True)),
            ],
            options={
                "abstract": False,
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("hostname", models.TextField()),
                ("pid", models.IntegerField()),
                ("queues", models.JSONField()),
                ("task_names", models.JSONField()),
                ("release", models.TextField(null=True)),
                ("concurrency", models.IntegerField()),
                ("lease", models.DurationField()),
                ("started_at", models.DateTimeField()),
                ("heartbeat_at", models.DateTimeField()),
            ],
            options={
                "abstract": False,
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Progress",
            fields=[
                (
                    "execution",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="progress",
                        serialize=False,
                        to="durable_tasks.execution",
                    ),
                ),
                ("fields", models.TextField()),
                ("position", models.TextField()),
                ("reported_at", models.DateTimeField()),
            ],
            options={
                "verbose_name_plural": "progress",
                "abstract": False,
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="EmittedEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                ("payload", models.TextField()),
                ("dedupe_key", models.TextField(null=True)),
                ("subject", models.UUIDField(null=True)),
                ("emitted_at", models.DateTimeField()),
                ("xid", models.BigIntegerField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("pending", "Pending"),
                            ("dispatched", "Dispatched"),
                            ("duplicate", "Duplicate"),
                        ],
                        db_default="pending",
                    ),
                ),
                ("sequence", models.BigIntegerField(null=True)),
                ("dispatched_at", models.DateTimeField(null=True)),
                ("served_until", models.UUIDField(null=True)),
            ],
            options={
                "verbose_name": "event",
                "permissions": [("emit_event", "Can emit an event")],
                "abstract": False,
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(
                        condition=models.Q(("state", "pending")),
                        fields=["sequence", "id"],
                        name="durable_event_pending",
                    ),
                    models.Index(
                        condition=models.Q(("state", "pending")),
                        fields=["emitted_at"],
                        name="durable_event_pending_since",
                    ),
                    models.Index(
                        condition=models.Q(("sequence__isnull", False), ("state", "dispatched")),
                        fields=["name", "sequence"],
                        name="durable_event_log",
                    ),
                    models.Index(
                        condition=models.Q(
                            ("dispatched_at__isnull", False), ("state", "dispatched")
                        ),
                        fields=["name", "emitted_at"],
                        name="durable_event_log_time",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("dedupe_key__isnull", False), ("state", "dispatched")),
                        fields=("name", "dedupe_key"),
                        name="durable_event_dedupe",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="FailedAttempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("continuation", models.IntegerField()),
                ("key", models.TextField(null=True)),
                ("occurrence", models.IntegerField(null=True)),
                ("attempt", models.IntegerField()),
                ("error", models.TextField()),
                ("failed_at", models.DateTimeField()),
                (
                    "execution",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="failed_attempts",
                        to="durable_tasks.execution",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("task_name", models.TextField()),
                ("queue", models.TextField()),
                ("priority", models.IntegerField()),
                ("deadline", models.DurationField(null=True)),
                ("name", models.TextField()),
                ("in_code", models.BooleanField()),
                ("expression", models.TextField()),
                ("timezone", models.TextField()),
                ("catch_up", models.IntegerField()),
                ("arguments", models.TextField()),
                ("captured", models.TextField(null=True)),
                ("tags", models.JSONField(null=True)),
                ("paused", models.BooleanField(db_default=False)),
                ("next_tick", models.DateTimeField()),
                ("last_execution_id", models.UUIDField(null=True)),
            ],
            options={
                "permissions": [
                    ("pause_schedule", "Can pause and resume a schedule"),
                    ("run_schedule_now", "Can run a schedule now"),
                ],
                "abstract": False,
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(
                        condition=models.Q(("paused", False)),
                        fields=["next_tick"],
                        name="durable_schedule_due",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("name", "in_code"), name="durable_schedule_name"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("continuation", models.IntegerField()),
                ("key", models.TextField()),
                ("occurrence", models.IntegerField()),
                ("branch", models.TextField()),
                ("ordinal", models.IntegerField()),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("step", "Step"),
                            ("sleep", "Sleep"),
                            ("now", "Now"),
                            ("emit", "Emit"),
                            ("subscribe", "Subscribe"),
                            ("wait", "Wait"),
                            ("race", "Race"),
                            ("event", "Event"),
                            ("listen", "Listen"),
                            ("close", "Close"),
                            ("timer", "Timer"),
                            ("child", "Child"),
                            ("map", "Map"),
                            ("cancel", "Cancel"),
                            ("wait_for_all", "Wait For All"),
                            ("wait_for_some", "Wait For Some"),
                            ("continue", "Continue"),
                            ("patched", "Patched"),
                        ]
                    ),
                ),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("open", "Open"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("timed_out", "Timed Out"),
                            ("cancelled", "Cancelled"),
                        ]
                    ),
                ),
                ("result", models.TextField(null=True)),
                ("error", models.TextField(null=True)),
                ("detail", models.TextField(null=True)),
                ("attempts", models.IntegerField(db_default=0)),
                ("fingerprint", models.TextField(db_default="")),
                ("arguments_changed", models.BooleanField(db_default=False)),
                ("created_at", models.DateTimeField()),
                ("deadline", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("closed_at", models.DateTimeField(null=True)),
                ("event_id", models.BigIntegerField(null=True)),
                ("event_name", models.TextField(null=True)),
                ("event_sequence", models.BigIntegerField(null=True)),
                ("emitted_at", models.DateTimeField(null=True)),
                (
                    "execution",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="durable_tasks.execution",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Subscription",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("continuation", models.IntegerField()),
                ("key", models.TextField()),
                ("occurrence", models.IntegerField()),
                ("branch", models.TextField()),
                ("race_step_key", models.TextField(null=True)),
                ("event_name", models.TextField()),
                ("conditions", models.TextField()),
                ("shape", models.TextField()),
                ("index_key", models.BigIntegerField()),
                ("target", models.UUIDField(null=True)),
                ("is_mailbox", models.BooleanField()),
                ("received", models.IntegerField(db_default=0)),
                ("taken", models.IntegerField(db_default=0)),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("live", "Live"),
                            ("looking_back", "Looking Back"),
                            ("full", "Full"),
                        ]
                    ),
                ),
                ("since", models.DateTimeField(null=True)),
                ("read_until", models.BigIntegerField(null=True)),
                ("mark", models.BigIntegerField()),
                ("xid", models.BigIntegerField()),
                ("snapshot", models.TextField()),
                ("created_at", models.DateTimeField()),
                (
                    "execution",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="subscriptions",
                        to="durable_tasks.execution",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Trigger",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("task_name", models.TextField()),
                ("queue", models.TextField()),
                ("priority", models.IntegerField()),
                ("deadline", models.DurationField(null=True)),
                ("event_name", models.TextField()),
                ("conditions", models.TextField()),
            ],
            options={
                "abstract": False,
                "base_manager_name": "objects",
                "indexes": [models.Index(fields=["event_name"], name="durable_trigger_event")],
            },
        ),
        migrations.CreateModel(
            name="Burst",
            fields=[
                (
                    "execution",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="burst",
                        serialize=False,
                        to="durable_tasks.execution",
                    ),
                ),
                ("task_name", models.TextField()),
                ("key", models.TextField()),
                ("round", models.IntegerField()),
                ("arguments", models.TextField(null=True)),
                ("due_at", models.DateTimeField()),
                ("latest_at", models.DateTimeField(null=True)),
            ],
            options={
                "abstract": False,
                "base_manager_name": "objects",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("task_name", "key", "round"), name="durable_burst_key"
                    )
                ],
            },
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("status__in", ["failed", "cancelled"])),
                fields=["status", "id"],
                name="durable_execution_unhappy",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(
                    ("parked_behind", None), ("ready_at__isnull", False), ("status", "pending")
                ),
                fields=["queue", "-priority", "ready_at", "id"],
                name="durable_execution_ready",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("parked_behind__isnull", False)),
                fields=["parked_behind", "-priority", "ready_at", "id"],
                name="durable_execution_parked",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(
                    ("finished_at", None), ("limit_group__isnull", False), ("parked_behind", None)
                ),
                fields=["limit_group", "status"],
                name="durable_execution_limited",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(
                    ("rate_group__isnull", False),
                    models.Q(
                        ("parked_behind", None), ("started_at__isnull", False), _connector="OR"
                    ),
                ),
                fields=["rate_group", "started_at"],
                name="durable_execution_rated",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("expires_at__isnull", False), ("finished_at", None)),
                fields=["expires_at"],
                name="durable_execution_expiry",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("crashes__gt", 0), ("status", "pending")),
                fields=["crashes"],
                name="durable_execution_suspect",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("finished_at__isnull", False)),
                fields=["finished_at", "id"],
                name="durable_execution_ended",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("wake_at__isnull", False)),
                fields=["wake_at"],
                name="durable_execution_timer",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("worker_id__isnull", False)),
                fields=["worker_id"],
                name="durable_execution_claimed",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(
                    ("dedupe_key__isnull", False), ("status__in", ("pending", "running", "waiting"))
                ),
                fields=["task_name", "dedupe_key"],
                name="durable_execution_dedupe_live",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)),
                fields=["parent", "map_id"],
                name="durable_execution_children",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=models.Index(
                condition=models.Q(
                    ("map_id__isnull", False), ("status__in", ("pending", "running", "waiting"))
                ),
                fields=["map_id", "held", "map_index"],
                name="durable_execution_map_live",
            ),
        ),
        migrations.AddIndex(
            model_name="execution",
            index=durable_tasks.models.base.ContainmentIndex(
                condition=models.Q(("tags__isnull", False)),
                fields=["tags"],
                name="durable_execution_tags",
                opclasses=["jsonb_path_ops"],
            ),
        ),
        migrations.AddConstraint(
            model_name="execution",
            constraint=models.UniqueConstraint(
                condition=models.Q(("dedupe_key__isnull", False)),
                fields=("dedupe_key", "task_name", "dedupe_round"),
                name="durable_execution_dedupe",
            ),
        ),
        migrations.AddConstraint(
            model_name="execution",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("claim__isnull", False),
                        ("status", "running"),
                        ("worker_id__isnull", False),
                    ),
                    models.Q(
                        models.Q(("status", "running"), _negated=True),
                        ("claim__isnull", True),
                        ("worker_id__isnull", True),
                    ),
                    _connector="OR",
                ),
                name="durable_execution_claim_while_running",
            ),
        ),
        migrations.AddConstraint(
            model_name="execution",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("finished_at__isnull", True),
                        ("status__in", ("pending", "running", "waiting")),
                    ),
                    models.Q(
                        ("finished_at__isnull", False),
                        ("status__in", ("succeeded", "failed", "cancelled")),
                        ("wake_at__isnull", True),
                    ),
                    _connector="OR",
                ),
                name="durable_execution_finished_when_ended",
            ),
        ),
        migrations.AddConstraint(
            model_name="execution",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("ready_at__isnull", False),
                    ("wake_at__isnull", False),
                    ("waiting_on__isnull", False),
                    ("held", True),
                    ("finished_at__isnull", False),
                    _connector="OR",
                ),
                name="durable_execution_can_go_on",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("event_id__isnull", False)),
                fields=["event_id"],
                name="durable_step_event",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("kind", "race")), fields=["id"], name="durable_step_race"
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("kind", "continue")),
                fields=["created_at", "id"],
                name="durable_step_continue",
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(
                fields=("execution", "continuation", "key", "occurrence", "branch", "ordinal"),
                name="durable_step_address",
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("finished_at__isnull", True), ("status", "open")),
                    models.Q(
                        models.Q(("status", "open"), _negated=True), ("finished_at__isnull", False)
                    ),
                    _connector="OR",
                ),
                name="durable_step_finished_unless_open",
            ),
        ),
        migrations.AddIndex(
            model_name="subscription",
            index=models.Index(
                condition=models.Q(("state", "live"), ("target__isnull", True)),
                fields=["event_name", "shape", "index_key", "execution"],
                name="durable_subscription_match",
            ),
        ),
        migrations.AddIndex(
            model_name="subscription",
            index=models.Index(
                condition=models.Q(("target__isnull", False)),
                fields=["target"],
                name="durable_subscription_target",
            ),
        ),
        migrations.AddIndex(
            model_name="subscription",
            index=models.Index(
                condition=models.Q(("state__in", ["looking_back", "full"])),
                fields=["state", "id"],
                name="durable_subscription_look_back",
            ),
        ),
        migrations.AddConstraint(
            model_name="subscription",
            constraint=models.UniqueConstraint(
                fields=("execution", "continuation", "key", "occurrence", "branch"),
                name="durable_subscription_address",
            ),
        ),
    ]
