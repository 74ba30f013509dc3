from django.apps import AppConfig


class DurableTasksConfig(AppConfig):
    name = "durable_tasks"
    verbose_name = "Durable tasks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from durable_tasks import checks  # noqa: F401
        from durable_tasks.client import registry

        registry.discover()
