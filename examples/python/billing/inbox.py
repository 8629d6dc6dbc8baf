"""One effect per event. This wrapper owns the transaction; the decisions are made by the inbox's SQL functions."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass

import psycopg
from psycopg.rows import scalar_row

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Message:
    headers: dict[str, str]
    payload: bytes | None

    def header(self, name: str) -> str:
        """A header as PostgreSQL can store it, or "" if there is none."""
        return self.headers.get(name, "").replace("\0", "\ufffd")


NATIVE = {"event-type", "aggregate-type", "aggregate-id", "schema-version", "sequence", "content-type", "created-at"}
CLOUDEVENTS = {"event-type": "type", "aggregate-type": "aggregatetype", "aggregate-id": "subject"}


def decode(headers: dict[str, str], key: str | None, payload: bytes | None) -> Message:
    """A message in any of the relay's formats, with its event type and aggregate under their native names.

    The format is recognised first, because an event's own header may have the name of another format's.
    """
    event_id = headers.get("idempotency-key")
    for prefix in ("ce_", "cloudEvents_"):
        if headers.get(prefix + "id") == event_id and prefix + "aggregatetype" in headers:
            fields = {native: headers.get(prefix + attribute, "") for native, attribute in CLOUDEVENTS.items()}
            return Message(headers | fields, payload)
    if "id" in headers and not headers.keys() >= NATIVE:
        # Debezium's format names the aggregate in the key, unless that is the event ID.
        aggregate_id = headers.get("aggregate-id", "") if key is None or key == event_id else key
        return Message(headers | {"aggregate-type": "", "aggregate-id": aggregate_id}, payload)
    return Message(headers, payload)


# A handler makes its changes through the connection that it is given. psycopg refuses a commit there.
Handler = Callable[[psycopg.Connection, Message], None]


class Inbox:
    def __init__(self, database_url: str, consumer: str, handler: Handler) -> None:
        self._db = psycopg.connect(
            database_url, autocommit=True, connect_timeout=10, keepalives_idle=30, tcp_user_timeout=60_000
        )
        self._consumer = consumer
        self._handler = handler

    def process(self, message: Message) -> None:
        """Handle a message, drop it as a repeat, or store it for later. Acknowledge it only if this returns."""
        if not message.header("idempotency-key"):
            self._fail(message, "the message has no idempotency-key header")
            return
        claimed = False
        reason = None
        try:
            with self._db.transaction():
                claimed = self._value("SELECT inbox.receive(%s, %s, %s, %s, %s, %s)", message) == "run"
                if claimed:
                    self._handler(self._db, message)
                    # Raises if the handler swallowed an SQL error, after which COMMIT would silently roll back.
                    self._db.execute("SELECT 1")
        except Exception as error:
            if not claimed:
                raise
            # Not the error's text, which may quote the payload.
            reason = type(error).__name__
        if reason:
            self._fail(message, reason)

    def retry_due(self) -> None:
        """Process the stored messages whose turn has come. Call it about once a second."""
        due = self._db.execute("SELECT headers, payload FROM inbox.due(%s)", [self._consumer]).fetchall()
        for headers, payload in due:
            self.process(Message(json.loads(headers), payload))

    def _fail(self, message: Message, reason: str) -> None:
        status = self._value("SELECT inbox.fail(%s, %s, %s, %s, %s, %s, %s)", message, reason)
        log.warning("event %r failed (%s): %s", message.header("idempotency-key"), status, reason)

    def _value(self, sql: str, message: Message, *more: str) -> object:
        identity = map(message.header, ["idempotency-key", "aggregate-type", "aggregate-id"])
        arguments = [self._consumer, *identity, json.dumps(message.headers), message.payload, *more]
        return self._db.cursor(row_factory=scalar_row).execute(sql, arguments).fetchone()
