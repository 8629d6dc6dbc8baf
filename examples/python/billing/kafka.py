"""A member of a Kafka consumer group: python -m billing.kafka"""

import logging
import os
from contextlib import closing

from confluent_kafka import Consumer, KafkaException

from billing import worker
from billing.inbox import decode

log = logging.getLogger(__name__)


def main() -> None:
    inbox = worker.open_inbox()
    consumer = Consumer(
        {
            "bootstrap.servers": os.environ["KAFKA_BROKERS"],
            "group.id": worker.CONSUMER,
            # The default would skip whatever was published before the group's first start.
            "auto.offset.reset": "earliest",
            # The default would commit a record's offset whether or not it was processed.
            "enable.auto.offset.store": False,
            # How long a crashed member keeps its partitions.
            "session.timeout.ms": 10_000,
            # How soon a topic that did not exist at the start is found.
            "topic.metadata.refresh.interval.ms": 10_000,
        }
    )

    def poll() -> None:
        record = consumer.poll(timeout=1)
        if record is None:
            return
        if error := record.error():
            if error.fatal():
                raise KafkaException(error)
            log.warning("Kafka: %s", error.str())
            return
        headers = {name: worker.text(value) for name, value in dict(record.headers() or []).items()}
        inbox.process(decode(headers, worker.text(record.key()), record.value()))
        # Stored offsets are committed in the background and on closing.
        consumer.store_offsets(record)

    with closing(consumer):
        consumer.subscribe([worker.TOPIC])
        worker.run(inbox, poll)


if __name__ == "__main__":
    main()
