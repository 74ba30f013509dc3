import json

from django.core.management import call_command

from durable_tasks import task


@task
def chatty(ctx):
    print("still here")
    ctx.sleep("pause", "1h")


def test_what_a_body_prints_stays_out_of_the_json(durable, capsys):
    chatty.start()
    durable.drain()
    capsys.readouterr()

    call_command("durable", "check-replay", "--json")

    report = json.loads(capsys.readouterr().out)
    assert report == {"checked": 1, "broken": 0, "unchecked": 0, "findings": []}
