"""A kafka-python group member. support/members.py describes its arguments and its output."""

import logging
import sys
import time
from collections.abc import Iterable

from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition
from kafka.errors import KafkaConnectionError


def report(*words: object) -> None:
    print(" ".join(map(str, words)), flush=True)


class Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        report("assigned", *(each.partition for each in assigned))

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        report("revoked", *(each.partition for each in revoked))


def main(bootstrap: str, topic: str, group: str, session_ms: str) -> None:
    logging.basicConfig(level=logging.INFO)
    consumer = KafkaConsumer(
        bootstrap_servers=bootstrap,
        group_id=group,
        session_timeout_ms=int(session_ms),
        heartbeat_interval_ms=500,
        auto_commit_interval_ms=500,
        auto_offset_reset="earliest",
        reconnect_backoff_max_ms=1000,
    )
    consumer.subscribe([topic], listener=Listener())
    while True:
        try:
            batches = consumer.poll(timeout_ms=500)
        except KafkaConnectionError:
            # poll() can raise this while the broker is down, be it Kafka or Tailrace.
            logging.exception("polling again")
            time.sleep(0.2)
            continue
        for records in batches.values():
            for record in records:
                report("record", record.partition, record.offset, record.value.decode())


if __name__ == "__main__":
    main(*sys.argv[1:])
