"""A consumer of a RabbitMQ queue: python -m billing.rabbitmq"""

import os
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

import pika

from billing import worker
from billing.inbox import Message, decode

QUEUE_ARGUMENTS = {
    "x-queue-type": "quorum",
    # Further workers stand by. Competing ones would lose each aggregate's order.
    "x-single-active-consumer": True,
    # By default RabbitMQ 4 drops a message after 20 deliveries, which a restarting worker soon uses up.
    "x-delivery-limit": 2**31 - 1,
}


def main() -> None:
    inbox = worker.open_inbox()
    # Never closed: pika would first cancel the consumer, and a standby could then overtake the unacknowledged
    # message. Exiting gives up the queue and the message in one step.
    channel = pika.Connection(pika.URLParameters(os.environ["AMQP_URL"])).channel()
    channel.queue_declare(worker.CONSUMER, durable=True, arguments=QUEUE_ARGUMENTS)
    channel.queue_bind(worker.CONSUMER, "amq.topic", routing_key=worker.TOPIC)
    # One at a time, because a quorum queue can reorder the messages that workers give back.
    channel.basic_qos(prefetch_count=1)

    # pika calls back on a thread of its own, where an error would only be logged.
    deliveries: SimpleQueue[tuple[int, Message]] = SimpleQueue()
    cancelled = Event()

    def on_message(_channel: object, delivery: Any, properties: pika.BasicProperties, body: bytes) -> None:
        headers = {worker.text(name): worker.text(value) for name, value in (properties.headers or {}).items()}
        deliveries.put((delivery.delivery_tag, decode(headers, None, body)))

    def poll() -> None:
        if channel.is_closed or cancelled.is_set():
            raise ConnectionError("RabbitMQ closed the channel or cancelled the consumer")
        try:
            tag, message = deliveries.get(timeout=1)
        except Empty:
            return
        inbox.process(message)
        channel.basic_ack(tag)

    channel.add_on_cancel_callback(lambda _frame: cancelled.set())
    channel.basic_consume(worker.CONSUMER, on_message)
    worker.run(inbox, poll)
    # A round trip, so that the last acknowledgement is out before the exit.
    channel.queue_declare(worker.CONSUMER, passive=True)


if __name__ == "__main__":
    main()
