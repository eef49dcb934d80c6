"""The benchmark's own Kafka broker. Unlike the lab's, it has the optimising compiler."""

import contextlib
import functools
import os
import pathlib
import socket
import statistics
import struct
from collections.abc import Callable, Iterator
from typing import Any

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from chaos.lab import IP, Unavailable, run, until
from chaos.servers import JAVA

from .process import CORES, MEASURED_JVM, OTHER_CORES, Process, pin, thread_seconds

BATCH_START_BYTES = 64
# A batch's attributes, and its latest timestamp.
BATCH_HEAD = struct.Struct(">21xh12xq")
CONTROL_BATCH = 0x20
# It ends the key of a control batch's only record.
MARKER_TYPE = struct.Struct(">68xh")
COMMIT = 1


def free_port() -> int:
    with socket.create_server((IP, 0)) as listener:
        return int(listener.getsockname()[1])


class Broker:
    def __init__(self, data: pathlib.Path, logs: pathlib.Path) -> None:
        self.bootstrap, controller = f"{IP}:{free_port()}", f"{IP}:{free_port()}"
        self.log_directory = data / "kafka"
        # A client of the listener on `relayed_port` is told to come back through a relay. The relay's port stays bound,
        # or an outgoing connection could take it.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind((IP, 0))
        self.relay_port, self.relayed_port = int(self.reservation.getsockname()[1]), free_port()
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"PLAINTEXT://{self.bootstrap},RELAYED://{IP}:{self.relayed_port},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.bootstrap},RELAYED://{IP}:{self.relay_port}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,RELAYED:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self.log_directory,
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 4,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 4,
            # On a busy core it could miss its heartbeats, and its partitions would lose their leader.
            "broker.session.timeout.ms": 600_000,
            "socket.send.buffer.bytes": -1,
            "socket.receive.buffer.bytes": -1,
            # A checked output goes at once, so that the kernel does not write it out during the next run.
            "log.segment.delete.delay.ms": 0,
            "log.initial.task.delay.ms": 0,
        }
        properties = data / "kafka.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        run(*JAVA, "kafka.tools.StorageTool", "format", "-c", str(properties), "-t", "cGVuc3RvY2stYmVuY2gtMQ")
        java = [*MEASURED_JVM, "-Xms2g", "-Xmx2g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        self.process = Process([*java, "kafka.Kafka", str(properties)], logs / "broker.log", OTHER_CORES)
        self.client: dict[str, Any] = {"bootstrap.servers": self.bootstrap, "log_level": 0}
        self.admin = AdminClient({**self.client, "reconnect.backoff.max.ms": 500})

    def await_ready(self) -> None:
        def answers() -> bool:
            self.process.require_no_failure()
            try:
                return bool(self.admin.list_topics(timeout=1).brokers)
            except KafkaException as error:
                raise Unavailable(error) from error

        until("the broker", answers)

    @contextlib.contextmanager
    def on_all_cores(self) -> Iterator[None]:
        pin(self.process.pid, CORES)
        try:
            yield
        finally:
            pin(self.process.pid, OTHER_CORES)

    @functools.cached_property
    def compiler_threads(self) -> list[pathlib.Path]:
        return self.process.compiler_threads()

    def cpu_seconds(self) -> float:
        """Without its compilers' time, which would count against whichever mover came first."""
        return self.process.cpu_seconds() - thread_seconds(self.compiler_threads)

    def partition_directory(self, topic: str, partition: int) -> pathlib.Path:
        return self.log_directory / f"{topic}-{partition}"

    def batches(self, topic: str, partition: int) -> Iterator[tuple[int, bytes]]:
        """Each batch of the partition's first segment: its size, and how it starts."""
        # A batch starts with its offset and the length of the rest.
        prefix = struct.Struct(">qi")
        with min(self.partition_directory(topic, partition).glob("*.log")).open("rb") as segment:
            while head := segment.read(prefix.size):
                _, length = prefix.unpack(head)
                rest = segment.read(min(length, BATCH_START_BYTES))
                yield prefix.size + length, head + rest
                segment.seek(length - len(rest), os.SEEK_CUR)

    def median_batch_bytes(self, topic: str) -> int:
        """As stored, in the last partition: by then the producer has learnt how well its records compress."""
        last = len(self.admin.list_topics(topic, timeout=60).topics[topic].partitions) - 1
        return int(statistics.median(size for size, _ in self.batches(topic, last)))

    def commit_times(self, topic: str, partition: int) -> list[float]:
        """When the broker wrote each marker that made records readable, in Unix time. Nothing may be writing."""
        times, has_records = [], False
        for _, start in self.batches(topic, partition):
            attributes, millis = BATCH_HEAD.unpack_from(start)
            is_marker = bool(attributes & CONTROL_BATCH)
            if is_marker and has_records and MARKER_TYPE.unpack_from(start) == (COMMIT,):
                times.append(millis / 1000)
            has_records = not is_marker
        return times

    def create(self, topic: str, partitions: int, config: dict[str, str] | None = None) -> None:
        """Returns when every partition has a leader that answers."""
        self.admin.create_topics([NewTopic(topic, partitions, 1, config=config or {})])[topic].result()

        def is_led() -> bool:
            # Only this renews the client's metadata, once that has the topic as unknown.
            known = self.admin.list_topics(topic, timeout=60).topics[topic].partitions
            return len(known) == partitions and bool(self.ends(topic, partitions))

        until(f"the topic {topic}", is_led)

    def delete(self, name: str) -> None:
        """Deletes every topic that has `name` in its own, and so a mover's internal topics with its output."""
        if topics := [topic for topic in self.admin.list_topics(timeout=60).topics if name in topic]:
            for deleted in self.admin.delete_topics(topics).values():
                deleted.result()

    def ends(self, topic: str, partitions: int, committed: bool = False) -> list[int]:
        """Each partition's high watermark or, if `committed`, its last stable offset. Markers take offsets too."""
        query = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in range(partitions)}
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        try:
            answers = self.admin.list_offsets(query, isolation_level=level, request_timeout=60)
            return [answers[partition].result().offset for partition in query]
        except KafkaException as error:
            raise Unavailable(error) from error

    def read(self, topic: str, partitions: int) -> Iterator[Message]:
        """All that is committed, from the start."""
        settings = {"group.id": "reader", "enable.auto.commit": False, "isolation.level": "read_committed"}
        unfinished = set(range(partitions))
        with contextlib.closing(Consumer({**self.client, **settings, "enable.partition.eof": True})) as consumer:
            consumer.assign([TopicPartition(topic, partition, 0) for partition in unfinished])
            while unfinished:
                if (message := consumer.poll(60)) is None:
                    raise Unavailable(f"partitions {sorted(unfinished)} of {topic} cannot be read to their end")
                if (error := message.error()) is None:
                    yield message
                elif error.code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition() or 0)
                else:
                    raise Unavailable(error)

    def await_coordinators(self) -> None:
        """The broker makes its internal topics on first use, which no mover's start is to pay for."""
        Producer({**self.client, "transactional.id": "first"}).init_transactions(60)
        with self.group("first", "first", 1) as consumed:
            until("the group coordinator", lambda: consumed() == 0)

    @contextlib.contextmanager
    def group(self, name: str, topic: str, partitions: int) -> Iterator[Callable[[], int]]:
        """Gives a function for the sum of a consumer group's offsets."""
        consumer = Consumer({**self.client, "group.id": name, "enable.auto.commit": False})
        query = [TopicPartition(topic, partition) for partition in range(partitions)]

        def consumed() -> int:
            try:
                return sum(max(partition.offset, 0) for partition in consumer.committed(query, timeout=60))
            except KafkaException as error:
                raise Unavailable(error) from error

        with contextlib.closing(consumer):
            yield consumed
