"""For a worker: the assistant's stand-ins take no time, but wait at each gate that is shut.

A gate is shut while a file of its name is in the folder GATES.
"""

import asyncio
import os
from pathlib import Path

from example_project.assistant import scripted, shop

speak, track = scripted.speak, shop.track


async def pass_gate(name):
    while Path(os.environ["GATES"], name).exists():
        await asyncio.sleep(0.01)


async def gated_speak(text):
    # The scripted model has no markup of its own.
    async for word in speak(text.replace(scripted.HELP, "<b>Some</b> markup")):
        await pass_gate(word.strip())
        yield word


async def gated_track(order):
    await pass_gate("tracking")
    return await track(order)


scripted.SECONDS_A_WORD = shop.SECONDS_TO_ANSWER = 0
scripted.speak, shop.track = gated_speak, gated_track
