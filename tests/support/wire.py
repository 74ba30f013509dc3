"""Just enough of PostgreSQL's wire protocol to see a transaction commit."""

import re

ENCRYPTION_REQUESTS = {bytes.fromhex("0000000804d2162f"), bytes.fromhex("0000000804d21630")}
WRITE = re.compile(rb"\b(?:INSERT\s+INTO|DELETE\s+FROM|UPDATE\s+\S+(?:\s+\w+){0,2}\s+SET)\b", re.I)
BOUNDARY = re.compile(rb"(?:^|;)\s*(BEGIN|COMMIT|ROLLBACK(?!\s+TO))\b", re.I)
QUERY, PARSE, BIND, SYNC = b"QPBS"

# What a statement does, in order: BEGIN, COMMIT, ROLLBACK, or the text of a write.
Effects = list[bytes]


class ClientStream:
    """Follows what one client sends: simple queries, prepared statements and pipelines."""

    def __init__(self) -> None:
        self._started = False
        self._unread = bytearray()
        self._prepared: dict[bytes, Effects] = {}
        self._in_block = False
        self._writes: list[bytes] = []

    def asks_for_encryption(self, data: bytes) -> bool:
        return not self._started and data in ENCRYPTION_REQUESTS

    def committed_by(self, data: bytes) -> list[bytes]:
        """Take the next bytes, and return the writes whose commit they ask for."""
        unread = self._unread
        unread += data
        committed: list[bytes] = []
        position = 0
        while len(unread) >= position + 5:
            body = position + (5 if self._started else 4)  # The first message has no type.
            end = body - 4 + int.from_bytes(unread[body - 4 : body], "big")
            if not body <= end <= len(unread):
                break
            if self._started and unread[position] in (QUERY, PARSE, BIND, SYNC):
                committed += self._read(unread[position], bytes(unread[body:end]))
            self._started = True
            position = end
        del unread[:position]
        return committed

    def _read(self, kind: int, body: bytes) -> list[bytes]:
        if kind == PARSE:
            name, text, _ = body.split(b"\0", 2)
            self._prepared[name] = _effects(text)
            return []
        if kind == BIND:
            return self._apply(self._prepared.get(body.split(b"\0", 2)[1], []))
        committed = self._apply(_effects(body)) if kind == QUERY else []
        # Outside a block, the end of a query or a Sync commits what came before it.
        return committed if self._in_block else committed + self._apply([b"COMMIT"])

    def _apply(self, effects: Effects) -> list[bytes]:
        committed: list[bytes] = []
        for effect in effects:
            if effect == b"BEGIN":
                self._in_block = True
            elif effect in (b"COMMIT", b"ROLLBACK"):
                committed += self._writes if effect == b"COMMIT" else []
                self._in_block, self._writes = False, []
            else:
                self._writes.append(effect)
        return committed


def _effects(text: bytes) -> Effects:
    # Only a text with several statements can have a boundary past its start.
    boundaries = BOUNDARY.finditer(text if b";" in text else text[:32])
    found = [(match.start(), match[1].upper()) for match in boundaries]
    if write := WRITE.search(text):
        found.append((write.start(), text))
    return [effect for _, effect in sorted(found)]


def confirms_commit(answer: bytes) -> bool:
    """Whether the server has said that a COMMIT is done, or that it is idle again."""
    return b"C\0\0\0\x0bCOMMIT\0" in answer or answer.endswith(b"Z\0\0\0\x05I")
