"""Many readers of server-sent events on one ASGI process."""

import asyncio
import json
import socket
import sys
import time
from collections.abc import Sequence
from uuid import UUID

from benchmarks.background import Background, background
from benchmarks.cases.case import Case, Entry
from benchmarks.checks import PATIENCE, require, until
from benchmarks.lab import Lab
from benchmarks.ours import asgi
from benchmarks.ours.system import Ours
from benchmarks.ours.talking_tasks import TICKS
from benchmarks.results import Figures
from benchmarks.workloads import percentiles, suspend
from scripts.postgres.cluster import free_port

READERS, READERS_PER_STREAM = 1_000, 10
_CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = %s"


def readers(lab: Lab) -> Figures:
    count, port = lab.size(READERS), free_port()
    uvicorn = [sys.executable, "-m", "uvicorn", "--factory", f"{asgi.__name__}:application"]
    with (
        lab.system(Ours, {}) as system,
        system.worker(),
        background([*uvicorn, f"--port={port}", "--log-level=warning"]) as server,
    ):
        suspend(system, "ticking", range(count // READERS_PER_STREAM))
        until(lambda: _is_listening(server, port))
        ids = system.column("SELECT id FROM durable_tasks_execution") * READERS_PER_STREAM
        delays, connections = asyncio.run(asyncio.wait_for(_play(system, port, ids), PATIENCE))
        require(connections > 0, "the server's connections are counted")
        used = {"connections": connections, "peak_mib": server.peak_mib()}
        return percentiles(delays) | used | {"count": len(ids)}


def _is_listening(server: Background, port: int) -> bool:
    server.require_running()
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def _play(system: Ours, port: int, ids: Sequence[UUID]) -> tuple[list[float], int]:
    """All connect at once, and the steps begin when the last has its response."""
    connected = asyncio.Barrier(len(ids) + 1)
    reading = asyncio.gather(*(_read(port, id_, connected) for id_ in ids))

    async def begin() -> None:
        await connected.wait()
        await asyncio.to_thread(system.emit_and_close, 0)

    beginning, most = asyncio.create_task(begin()), 0
    while not reading.done():
        most = max(most, await asyncio.to_thread(system.one, _CONNECTIONS, asgi.NAME))
        await asyncio.wait([reading], timeout=0.05)
    delays = [delay for of_reader in reading.result() for delay in of_reader]
    await beginning
    return delays, most


async def _read(port: int, id_: UUID, connected: asyncio.Barrier) -> list[float]:
    lines, writer = await asyncio.open_connection("127.0.0.1", port)
    # With HTTP/1.0 the body is not cut into chunks of the protocol's own.
    writer.write(f"GET /{id_} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
    require(b" 200 " in await lines.readline(), "each reader gets a response")
    await connected.wait()
    got = []
    async for line in lines:
        if line.startswith(b'data: {"cursor"'):
            got.append((*json.loads(line[6:])["value"], time.time()))
    writer.close()
    require([number for number, _, _ in got] == list(range(TICKS)), "each reader gets each chunk")
    return [(read - written) * 1000 for _, written, read in got]


CASES = [Case("readers", [Entry("ours-defaults", readers)])]
