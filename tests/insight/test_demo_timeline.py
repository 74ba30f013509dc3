from durable_tasks import Event, emit, task
from scripts.demo.timeline import timeline_of


class Asked(Event):
    text: str


@task
def answering(ctx):
    questions = ctx.listen("question", Asked)
    while True:
        ctx.step("forward", str, ctx.wait_for_any("answer", question=questions).event.text)


def test_demo_tells_the_story_in_order(durable):
    handle = answering.start()
    durable.drain()
    emit(Asked(text="Where to?"))
    durable.drain()

    lines = timeline_of(handle.id)

    assert [line.key for line in lines[-4:]] == ["question", "answer", "forward", "answer"]
    assert "Where to?" in lines[-4].summary
    assert lines[-3].summary == "Race won by question"
