"""`table`: a topic of JSON into an Iceberg table whose columns are inferred, beside Iceberg's Kafka Connect sink."""

import dataclasses
import json
import os
import pathlib
import tempfile
import urllib.error
import urllib.request

import duckdb
from pyiceberg.catalog.rest import RestCatalog

from . import measure, movers, store
from .archive import COMMIT_MS
from .broker import free_port
from .harness import Bench
from .judge import Input
from .process import Process
from .results import OURS

PEER = "connect"
NAMESPACE = "bench"
CATALOG = os.environ["ICEBERG_CATALOG_URL"]
STORAGE = {"s3.endpoint": store.ENDPOINT, "s3.region": os.environ["AWS_REGION"]}


def connect(bench: Bench, name: str, topic: str) -> Process:
    """A standalone worker with one task, which is the coordinator too."""
    bench.broker.create(f"{name}.control", 1)
    worker = {
        "bootstrap.servers": bench.broker.bootstrap,
        "listeners": f"http://127.0.0.1:{free_port()}",
        "plugin.discovery": "only_scan",
        "offset.storage.file.filename": bench.scratch / f"{name}.offsets",
        # An idle task hears of a commit only this often.
        "offset.flush.interval.ms": 1000,
        "key.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        **movers.prefixed("consumer.", movers.CONSUMER),
    }
    catalog = {
        "type": "rest",
        "uri": CATALOG,
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "s3.path-style-access": "true",
    }
    connector = {
        "name": name,
        "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
        "topics": topic,
        "iceberg.tables": f"{NAMESPACE}.{name}",
        "iceberg.tables.auto-create-enabled": "true",
        "iceberg.tables.evolve-schema-enabled": "true",
        "iceberg.control.topic": f"{name}.control",
        "iceberg.control.commit.interval-ms": COMMIT_MS,
        "iceberg.kafka.bootstrap.servers": bench.broker.bootstrap,
        **movers.prefixed("iceberg.catalog.", catalog | STORAGE),
    }
    return movers.java(bench, PEER, "org.apache.kafka.connect.cli.ConnectStandalone", name, "", worker, connector)


def penstock(bench: Bench, name: str, topic: str, bucket: store.Bucket) -> Process:
    table = {"catalog": {"uri": CATALOG}, "table": f"{NAMESPACE}.{name}", "store": bucket.section("state/")["s3"]}
    spec = {"source": movers.kafka_source(bench, topic), "sink": {"iceberg": table}}
    return movers.penstock(bench, name, {**spec, "checkpoint": {"interval": f"{COMMIT_MS}ms"}})


def summary(name: str) -> dict[str, str]:
    """Of the current snapshot. This is asked often, and PyIceberg would take much of the broker's core."""
    try:
        with urllib.request.urlopen(f"{CATALOG}/v1/namespaces/{NAMESPACE}/tables/{name}", timeout=60) as answer:
            metadata = json.load(answer)["metadata"]
    except urllib.error.HTTPError:
        return {}
    current = (it["summary"] for it in metadata["snapshots"] if it["snapshot-id"] == metadata["current-snapshot-id"])
    return next(current, {})


def check_and_drop(bench: Bench, name: str, given: Input) -> None:
    catalog = RestCatalog("bench", uri=CATALOG, **STORAGE)
    orders = catalog.load_table((NAMESPACE, name)).scan().to_arrow_batch_reader()
    with tempfile.TemporaryDirectory(dir=bench.scratch) as directory:
        rows = pathlib.Path(directory, "rows.ndjson")
        # The judge takes each partition's orders in turn, each with its id first.
        query = "SELECT id, COLUMNS(lambda name: name NOT IN ('id', '_rescued')) FROM orders ORDER BY id"
        duckdb.connect().register("orders", orders).execute(f"COPY ({query}) TO '{rows}' (FORMAT json)")
        bench.judge.check_files([rows], given, "FIELDS")
    catalog.purge_table((NAMESPACE, name))


def fill(bench: Bench, mover: str, given: Input) -> dict[str, float]:
    name = bench.name(f"table-{mover}")
    with store.bucket(bench) as bucket:
        with (
            penstock(bench, name, given.topic, bucket)
            if mover == OURS
            else connect(bench, name, given.topic) as process
        ):
            samples = measure.watch(process, lambda: int(summary(name).get("total-records", 0)) / given.records)
            first, last, peak = measure.after_warm_up(samples), samples[-1], process.peak_rss_bytes()
            if mover == OURS:
                # As in `archive`, its whole run counts.
                first, last = measure.START, dataclasses.replace(last, cpu_seconds=process.cpu_seconds())
        totals = summary(name)
        check_and_drop(bench, name, given)
    figures = measure.rates(first, last, given.records)
    del figures["records_per_second"], figures["busy_cores"]
    stored = {"files": int(totals["total-data-files"]), "stored_bytes": int(totals["total-files-size"])}
    return {**figures, "peak_rss_bytes": peak, "seconds": last.seconds, **stored}


def run(bench: Bench) -> None:
    given = bench.input(bench.fewer_records)
    for mover in bench.turns([OURS, PEER]):
        bench.results.add("table", mover, **fill(bench, mover, given))
    bench.results.compare("table", "records_per_cpu_second", [PEER], at_least=3)
    bench.results.compare("table", "peak_rss_bytes", [PEER], at_most=1 / 8)
    bench.results.compare("table", "files", [PEER], at_most=1)
