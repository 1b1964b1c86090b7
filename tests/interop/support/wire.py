"""Single requests to one broker, in kafka-python's encoding. Nothing is retried or redirected.

Every topic here has one partition.
"""

import socket
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kafka.protocol import admin, consumer, metadata, producer
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords

from support.records import Record, Stored

LATEST, EARLIEST, EARLIEST_LOCAL, LATEST_TIERED = -1, -2, -4, -5
KAFKA_STORAGE_ERROR = 56
TIMEOUT_MS = 60_000
_TOPIC, _BROKER = 2, 4


class Refused(Exception):
    def __init__(self, answer: Any) -> None:
        super().__init__(str(answer))
        self.code = int(answer.error_code)


def create_topic(
    address: str, topic: str, replicas: Sequence[int], settings: Mapping[str, object]
) -> None:
    """With no `replicas`, the broker chooses."""
    kind = admin.CreateTopicsRequest.CreatableTopic
    placed = kind.CreatableReplicaAssignment(partition_index=0, broker_ids=list(replicas))
    wanted = kind(
        name=topic,
        num_partitions=-1,
        replication_factor=-1,
        assignments=[placed] if replicas else [],
        configs=[kind.CreatableTopicConfig(name=k, value=str(v)) for k, v in settings.items()],
    )
    request = admin.CreateTopicsRequest[5](topics=[wanted], timeout_ms=TIMEOUT_MS)
    _only(_ask(address, request).topics)


def delete_topic(address: str, topic: str) -> None:
    request = admin.DeleteTopicsRequest[5](topic_names=[topic], timeout_ms=TIMEOUT_MS)
    _only(_ask(address, request).responses)


def configure_topic(address: str, topic: str, settings: Mapping[str, object]) -> None:
    _configure(address, _TOPIC, topic, settings)


def configure_broker(address: str, node: int | None, settings: Mapping[str, object]) -> None:
    """With no `node`, every broker."""
    _configure(address, _BROKER, "" if node is None else str(node), settings)


def reassign(address: str, topic: str, replicas: Sequence[int]) -> None:
    kind = admin.AlterPartitionReassignmentsRequest
    moved = kind.ReassignableTopic.ReassignablePartition(partition_index=0, replicas=list(replicas))
    topics = [kind.ReassignableTopic(name=topic, partitions=[moved])]
    answer = _only([_ask(address, kind[0](timeout_ms=TIMEOUT_MS, topics=topics))])
    _only(answer.responses[0].partitions)


def elect_preferred(address: str, topic: str) -> None:
    kind = admin.ElectLeadersRequest
    topics = [kind.TopicPartitions(topic=topic, partitions=[0])]
    request = kind[2](election_type=0, topic_partitions=topics, timeout_ms=TIMEOUT_MS)
    _only(_only([_ask(address, request)]).replica_election_results[0].partition_result)


def leader_and_isr(address: str, topic: str) -> tuple[int, list[int]]:
    kind = metadata.MetadataRequest
    topics = [kind.MetadataRequestTopic(name=topic)]
    answer = _ask(address, kind[9](topics=topics, allow_auto_topic_creation=False))
    partition = _only(_only(answer.topics).partitions)
    return partition.leader_id, sorted(partition.isr_nodes)


def produce(address: str, topic: str, record: Record, timestamp_ms: int) -> None:
    batch = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 20)
    batch.append(0, timestamp_ms, record.key, record.value, [])
    kind = producer.ProduceRequest.TopicProduceData
    data = [kind.PartitionProduceData(index=0, records=bytes(batch.build()))]
    topics = [kind(name=topic, partition_data=data)]
    request = producer.ProduceRequest[7](acks=-1, timeout_ms=TIMEOUT_MS, topic_data=topics)
    _only(_ask(address, request).responses[0].partition_responses)


def offset(address: str, topic: str, timestamp: int) -> int:
    kind = consumer.ListOffsetsRequest.ListOffsetsTopic
    wanted = kind.ListOffsetsPartition(partition_index=0, timestamp=timestamp)
    topics = [kind(name=topic, partitions=[wanted])]
    request = consumer.ListOffsetsRequest[9](replica_id=-1, isolation_level=0, topics=topics)
    return int(_only(_ask(address, request).topics[0].partitions).offset)


def fetch(address: str, topic: str, first: int) -> list[Stored]:
    kind, limit = consumer.FetchRequest.FetchTopic, 1 << 20
    wanted = kind.FetchPartition(partition=0, fetch_offset=first, partition_max_bytes=limit)
    topics = [kind(topic=topic, partitions=[wanted])]
    request = consumer.FetchRequest[11](
        replica_id=-1, max_wait_ms=500, min_bytes=1, max_bytes=limit, topics=topics
    )
    records = _only(_ask(address, request).responses[0].partitions).records
    return [it for it in decode(bytes(records or b"")) if it.offset >= first]


def decode(batches: bytes) -> Iterator[Stored]:
    for batch in MemoryRecords(batches):
        for it in batch:
            yield Stored(0, it.offset, Record(it.key, it.value))


def _configure(address: str, resource: int, name: str, settings: Mapping[str, object]) -> None:
    kind = admin.IncrementalAlterConfigsRequest.AlterConfigsResource
    changes = [
        kind.AlterableConfig(name=key, config_operation=0, value=str(value))
        for key, value in settings.items()
    ]
    resources = [kind(resource_type=resource, resource_name=name, configs=changes)]
    _only(_ask(address, admin.IncrementalAlterConfigsRequest[1](resources=resources)).responses)


def _only(answers: Sequence[Any]) -> Any:
    [answer] = answers
    if answer.error_code != 0:
        raise Refused(answer)
    return answer


def _ask(address: str, request: Any) -> Any:
    host, port = address.split(":")
    request.with_header()
    with socket.create_connection((host, int(port)), timeout=TIMEOUT_MS / 1000) as connection:
        connection.sendall(request.encode(header=True, framed=True))
        with connection.makefile("rb") as answers:
            frame = answers.read(int.from_bytes(answers.read(4)))
    if not frame:
        raise ConnectionResetError(f"{address} hung up")
    return request.header.get_response_class().decode(frame, header=True)
