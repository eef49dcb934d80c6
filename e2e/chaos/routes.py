"""A Pipeline for each route, their input, and their output as others' clients read it."""

import itertools
import json
import os
import pathlib
import threading
from collections.abc import Iterator
from typing import Any

import confluent_kafka
import pyarrow.fs
import pyarrow.parquet

from . import checker, fragile, node, proxy
from .lab import Unavailable, Witness, kubectl, objects, run
from .servers import BOOTSTRAP, BROKER_PORTS, BUCKET, store, tables

TOPIC, PARTITIONS, RECORDS_PER_SECOND = "numbers", 6, 600
# An object is too large to be prefetched, and spans several commits.
OBJECTS_PER_WAVE, RECORDS_PER_OBJECT = 8, 2700
# The first mirror forwards batches through the native client, and the second moves records through librdkafka.
MIRRORS = ["kafka-kafka", "kafka-librdkafka"]
TABLE_ROUTE, TABLE = "kafka-table", "chaos.numbers"
ENDLESS, BOUNDED = [*MIRRORS, "kafka-s3", TABLE_ROUTE, fragile.NAME], ["s3-kafka", "s3-s3"]


def bucket(prefix: str, **fields: object) -> dict[str, Any]:
    keys = {
        "accessKeyId": {"value": os.environ["AWS_ACCESS_KEY_ID"]},
        "secretAccessKey": {"secretKeyRef": {"name": "s3", "key": "key"}},
    }
    place = {"bucket": BUCKET, "prefix": prefix, "endpoint": f"http://store:{proxy.PORT}", "region": "us-east-1"}
    return {"s3": {**place, "credentials": keys, **fields}}


def pipeline(route: str, wave: int) -> dict[str, Any]:
    # Each record's time in a target is its arrival, for the timeline.
    targets = {"partitions": PARTITIONS, "configs": {"message.timestamp.type": "LogAppendTime"}}
    columns = [{"name": name, "type": kind} for name, kind in [("lane", "string"), ("n", "int64"), ("proof", "string")]]
    brokers = [f"kafka:{port}" for port in BROKER_PORTS]
    cluster = {"bootstrapServers": brokers, "client": "Librdkafka" if route == "kafka-librdkafka" else "Auto"}
    topic = {"kafka": {**cluster, "topics": [fragile.SOURCE if route == fragile.NAME else TOPIC]}}
    partitioning = "Preserve" if route in ENDLESS else "Key"
    table = {
        "catalog": {"uri": f"http://store:{proxy.CATALOG_PORT}"},
        "table": TABLE,
        "partitionBy": ["bucket(2, lane)"],
    }
    sink = {
        TABLE_ROUTE: {"iceberg": {**table, "store": bucket(f"{route}/")["s3"]}},
        "kafka-s3": bucket(f"{route}/"),
        "s3-s3": bucket(f"{route}/", format="Parquet", parquet={"schema": columns}),
    }.get(route, {"kafka": {**cluster, "topic": route, "partitioning": partitioning, "createTopics": targets}})
    name = route if route in ENDLESS else f"{route}-{wave}"
    spec = {
        "shards": 4,
        "replicas": 1 if route == fragile.NAME else 2,
        "source": topic if route in ENDLESS else bucket(f"in/{wave}/"),
        "sink": sink,
        "checkpoint": {"interval": "1s" if "kafka" in sink else "2s"},
        "pod": {"resources": {"requests": {"cpu": "10m"}, "limits": {"memory": "256Mi"}}, **node.placement(name)},
    }
    return {"apiVersion": "penstock.dev/v1alpha1", "kind": "Pipeline", "metadata": {"name": name}, "spec": spec}


def condition(found: dict[str, Any], kind: str) -> bool:
    return any(
        (entry["type"], entry["status"], entry["observedGeneration"]) == (kind, "True", found["metadata"]["generation"])
        for entry in found["status"].get("conditions", [])
    )


def table_rows() -> Iterator[tuple[str, int, bytes]]:
    """A table has no order, so each row is a stream of its own, and takes the time of any append."""
    table = tables().load_table(TABLE)
    appends = (it for it in table.snapshots() if it.summary and it.summary.operation.value == "append")
    seconds = (
        it.timestamp_ms // 1000 for it in appends if it.summary for _ in range(int(it.summary["added-records"] or 0))
    )
    rows = table.scan(selected_fields=("lane", "n", "proof")).to_arrow().to_pylist()
    for index, (row, second) in enumerate(zip(rows, itertools.chain(seconds, itertools.repeat(0)), strict=False)):
        yield str(index), second, json.dumps(row, separators=(",", ":")).encode()


class Routes:
    """Keeps them all busy. A backfill ends, so each is followed by another over a new wave of objects."""

    def __init__(self, namespace: str, witness: Witness) -> None:
        self.namespace, self.witness, self.store = namespace, witness, store()
        self.fed, self.uploaded, self.wave = 0, 0, dict.fromkeys(BOUNDED, 0)
        self.stops_feeding, self.stops_waves = threading.Event(), threading.Event()
        self.feeder = threading.Thread(target=self.feed, daemon=True)
        self.fragile = fragile.Fragile(namespace, witness)
        self.fragile_feeder = threading.Thread(target=self.fragile.feed, args=[self.stops_feeding], daemon=True)
        self.follower = threading.Thread(target=self.follow_waves, daemon=True)

    def start(self) -> None:
        self.store.create_dir(BUCKET)
        self.witness.ask("create", TOPIC, partitions=PARTITIONS, configs={})
        self.fragile.create_source()
        kubectl(self.namespace, "create", "namespace", self.namespace)
        run("expose", self.namespace, "kafka", *map(str, BROKER_PORTS))
        run("expose", self.namespace, "store", str(proxy.PORT), str(proxy.CATALOG_PORT))
        login = f"--from-literal=key={os.environ['AWS_SECRET_ACCESS_KEY']}"
        kubectl(self.namespace, "create", "secret", "generic", "s3", login)
        for route in ENDLESS + BOUNDED:
            self.create(route, 0)
        self.feeder.start()
        self.fragile_feeder.start()
        self.follower.start()

    def create(self, route: str, wave: int) -> None:
        if wave == self.uploaded:
            for lane in self.lanes(wave):
                with self.store.open_output_stream(f"{BUCKET}/in/{lane}") as file:
                    file.write(b"\n".join(checker.record(lane, number) for number in range(RECORDS_PER_OBJECT)))
            self.uploaded += 1
        kubectl(self.namespace, "apply", "-f", "-", given=json.dumps(pipeline(route, wave)))

    @staticmethod
    def lanes(wave: int) -> list[str]:
        return [f"{wave}/{number}" for number in range(OBJECTS_PER_WAVE)]

    def feed(self) -> None:
        settings = {"enable.idempotence": True, "message.timeout.ms": 0, "linger.ms": 50, "log_level": 0}
        producer = confluent_kafka.Producer(
            {"bootstrap.servers": ",".join(BOOTSTRAP), "compression.type": "lz4", **settings}
        )
        while not self.stops_feeding.wait(0.2):
            for _ in range(RECORDS_PER_SECOND // 5 // PARTITIONS):
                for partition in range(PARTITIONS):
                    producer.produce(TOPIC, checker.record(str(partition), self.fed), partition=partition)
                self.fed += 1
            producer.poll(0)
        producer.flush(120)

    def follow_waves(self) -> None:
        # A request that seemed to fail may have been served, so a wave that was tried is tried until it is known to exist.
        begun: set[str] = set()
        while not self.stops_waves.wait(3) or begun:
            try:
                found = {item["metadata"]["name"]: item for item in objects(self.namespace, "pipelines")}
                for route in BOUNDED:
                    name = f"{route}-{self.wave[route]}"
                    if route in begun or (condition(found[name], "Succeeded") and not self.stops_waves.is_set()):
                        begun.add(route)
                        self.create(route, self.wave[route] + 1)
                        kubectl(self.namespace, "delete", "pipeline", name, "--ignore-not-found", "--wait=false")
                        self.wave[route] += 1
                        begun.remove(route)
            except (Unavailable, OSError):
                continue

    def tally(self, route: str, scratch: pathlib.Path) -> checker.Tally:
        """`TOPIC` stands for the input itself."""
        if route == fragile.NAME:
            return self.fragile.tally(lambda name: self.topic(name, scratch))
        if route in BOUNDED:
            given = {lane: RECORDS_PER_OBJECT for wave in range(self.wave[route] + 1) for lane in self.lanes(wave)}
        else:
            given = {str(partition): self.fed for partition in range(PARTITIONS)}
        if route == TABLE_ROUTE:
            return checker.count(given, table_rows())
        return checker.count(given, self.files(route) if route.endswith("s3") else self.topic(route, scratch))

    def topic(self, name: str, scratch: pathlib.Path) -> Iterator[tuple[str, int, bytes]]:
        self.witness.ask("dump", name, file=str(scratch / "dump"))
        with (scratch / "dump").open("rb") as dump:
            for partition, millis, value in (line.rstrip(b"\n").split(b" ", 2) for line in dump):
                yield partition.decode(), int(millis) // 1000, value

    def files(self, route: str) -> Iterator[tuple[str, int, bytes]]:
        """All are taken as one stream, since those with any one lane's records sort in the order of their writing.

        A lane is in one shard until a reshard, and the names of later files start with `g` and the map's generation.
        """
        listing = self.store.get_file_info(pyarrow.fs.FileSelector(f"{BUCKET}/{route}", recursive=True))
        for file in sorted(listing, key=lambda file: file.path):
            if not file.is_file or "/_penstock/" in file.path:
                continue
            with self.store.open_input_stream(file.path) as stream:
                content = stream.read()
            values = content.splitlines()
            if file.extension == "parquet":
                rows = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read().to_pylist()
                values = [json.dumps(row, separators=(",", ":")).encode() for row in rows]
            yield from (("files", int(file.mtime.timestamp()), value) for value in values)
