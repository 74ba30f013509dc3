"""Just enough of PostgreSQL's wire protocol to see a transaction commit."""

import re

ENCRYPTION_REQUESTS = {bytes.fromhex("0000000804d2162f"), bytes.fromhex("0000000804d21630")}
WRITE = re.compile(rb"\b(?:INSERT\s+INTO|DELETE\s+FROM|UPDATE\s+\S+(?:\s+\w+){0,2}\s+SET)\b", re.I)
# A semicolon inside a literal makes a false statement, which begins with no such word.
STATEMENT = re.compile(
    rb"\s*(BEGIN|COMMIT|ROLLBACK(?!\s+TO)|PREPARE|EXECUTE|INSERT|UPDATE|DELETE|WITH)\b\s*(\w*)",
    re.I,
)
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
            self._prepared[name] = self._effects(text)
            return []
        if kind == BIND:
            return self._apply(self._prepared.get(body.split(b"\0", 2)[1], []))
        committed = self._apply(self._effects(body)) if kind == QUERY else []
        # Outside a block, the end of a query or a Sync commits what came before it.
        return committed if self._in_block else committed + self._apply([b"COMMIT"])

    def _effects(self, text: bytes) -> Effects:
        effects: Effects = []
        for match in filter(None, map(STATEMENT.match, text.split(b";"))):
            verb, name = match[1].upper(), match[2]
            if verb in (b"BEGIN", b"COMMIT", b"ROLLBACK"):
                effects.append(verb)
            elif verb == b"EXECUTE":
                effects += self._prepared.get(name, [])
            elif verb == b"PREPARE":
                self._prepared[name] = [match.string] if WRITE.search(match.string) else []
            elif WRITE.search(match.string):
                effects.append(match.string)
        return effects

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


def confirms_commit(answer: bytes) -> bool:
    """Whether the server has said that a COMMIT is done, or that it is idle again."""
    return b"C\0\0\0\x0bCOMMIT\0" in answer or answer.endswith(b"Z\0\0\0\x05I")
