"""The business logic, which knows nothing of brokers or repeats."""

import json

import psycopg

from billing.inbox import Message


def handle(db: psycopg.Connection, message: Message) -> None:
    order_id = message.header("aggregate-id")
    match message.header("event-type"):
        case "order.placed":
            total = json.loads(message.payload or b"")["total"]
            db.execute("INSERT INTO invoices (order_id, total) VALUES (%s, %s)", [order_id, total])
        case "order.cancelled":
            db.execute("UPDATE invoices SET cancelled = true WHERE order_id = %s", [order_id])
        case "":
            raise ValueError("the message has no event type")
