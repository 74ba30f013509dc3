site_name: django-durable-tasks
site_description: Durable workflows for Django, with no server but PostgreSQL.
theme:
  name: readthedocs
  # It would be loaded from another host.
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Tutorial: getting-started.md
  - Workflows:
      - tasks.md
      - replay.md
      - events.md
      - races.md
      - composition.md
      - cancellation.md
      - testing.md
      - examples.md
  - Background work:
      - triggers.md
      - schedules.md
      - flow-control.md
      - django-tasks.md
      - celery.md
  - Operations:
      - production.md
      - deploys.md
      - admin.md
      - command-line.md
      - set-aside.md
      - observability.md
      - retention.md
      - moving.md
  - Reference:
      - reference.md
      - values.md
      - limits.md
  - Background:
      - guarantees.md
      - performance.md
      - comparison.md
      - architecture.md
      - contributing.md
