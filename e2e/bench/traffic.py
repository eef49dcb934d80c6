"""Feeds a topic steadily, and notes when each record reaches a committed reader of its copy."""

import bisect
import itertools
import threading
import time
from collections.abc import Collection
from typing import Self

import confluent_kafka

from chaos import checker

PARTITIONS = range(8)
MANY = 64
# Each partition gets a record this often, which is also how exact a pause is.
TICK_SECONDS = 0.02


def key_for(partition: int, partitions: int) -> bytes:
    """Streams places a record by its key. In a target partition with two writers, one's pause would be the other's."""
    keys = (str(number).encode() for number in itertools.count())
    return next(key for key in keys if confluent_kafka.murmur2(key, partitions) == partition)


class Traffic:
    def __init__(
        self,
        bootstrap: str,
        source: str,
        target: str,
        partitions: range = PARTITIONS,
        tick_seconds: float = TICK_SECONDS,
    ) -> None:
        self.partitions, self.tick_seconds = partitions, tick_seconds
        self.client = {"bootstrap.servers": bootstrap, "log_level": 0}
        self.source, self.target, self.fed = source, target, 0
        self.arrivals: list[list[float]] = [[] for _ in self.partitions]
        self.values: list[list[bytes]] = [[] for _ in self.partitions]
        self.stops_feeding, self.stops_reading = threading.Event(), threading.Event()
        self.feeder, self.reader = threading.Thread(target=self.feed), threading.Thread(target=self.read)

    def __enter__(self) -> Self:
        self.feeder.start()
        self.reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_feeding()
        self.stops_reading.set()
        self.reader.join()

    def stop_feeding(self) -> None:
        self.stops_feeding.set()
        self.feeder.join()

    def feed(self) -> None:
        producer = confluent_kafka.Producer({**self.client, "enable.idempotence": True})
        keys = [key_for(partition, len(self.partitions)) for partition in self.partitions]
        while not self.stops_feeding.wait(self.tick_seconds):
            for partition, key in enumerate(keys):
                producer.produce(self.source, checker.record(str(partition), self.fed), key, partition=partition)
            self.fed += 1
            producer.poll(0)
        producer.flush(30)

    def read(self) -> None:
        settings = {"group.id": "reader", "enable.auto.commit": False, "isolation.level": "read_committed"}
        # Fetching a thousand partitions without a break would take most of the broker's CPU.
        pace = {"queued.min.messages": 1, "fetch.queue.backoff.ms": 100} if len(self.partitions) > MANY else {}
        consumer = confluent_kafka.Consumer({**self.client, **settings, **pace, "fetch.wait.max.ms": 100})
        consumer.assign([confluent_kafka.TopicPartition(self.target, partition, 0) for partition in self.partitions])
        while not self.stops_reading.is_set():
            message = consumer.poll(0.1)
            if message is not None and not message.error():
                partition = message.partition() or 0
                self.values[partition].append(message.value() or b"")
                self.arrivals[partition].append(time.monotonic())
        consumer.close()

    def behind(self, count: int) -> set[int]:
        """The partitions of which the reader has seen fewer than `count` records."""
        return {partition for partition in self.partitions if len(self.arrivals[partition]) < count}

    def longest_pause(self, partitions: Collection[int], began: float, ended: float) -> float:
        """From the last arrival before `began`. A pause that lasts beyond `ended` is counted up to then."""

        def longest(arrivals: list[float]) -> float:
            within = arrivals[bisect.bisect(arrivals, began) - 1 : bisect.bisect(arrivals, ended)]
            return max(later - earlier for earlier, later in itertools.pairwise([*within, ended]))

        return max(longest(self.arrivals[partition]) for partition in partitions)

    def require_exact(self, stalled: Collection[int]) -> None:
        """A partition that was given up on must be exact as far as it got."""
        given = {str(p): len(self.values[p]) if p in stalled else self.fed for p in self.partitions}
        tally = checker.count(given, ((str(p), 0, value) for p in self.partitions for value in self.values[p]))
        if not tally.is_exact():
            raise RuntimeError(f"{self.target} is not an exact copy: {tally}")
        if any(values[0] != checker.record(str(partition), 0) for partition, values in enumerate(self.values)):
            raise RuntimeError(f"{self.target} does not keep the partitions of its source")
