"""Starts each mover, exactly once, with the same codec, batch size, linger and commit interval."""

import dataclasses
import json
import os
import pathlib
import shutil
from collections.abc import Callable, Mapping
from typing import Any

from .broker import free_port
from .harness import Bench
from .judge import PEERS
from .process import MEASURED_JVM, MOVER_CORES, Process

RELEASE = pathlib.Path(os.environ.get("CARGO_TARGET_DIR", "target")) / "release"
COMMIT_MS = 1000
BATCHES = {"batch.size": 256 * 1024, "linger.ms": 20}
PRODUCER = {"compression.type": "lz4", **BATCHES, "send.buffer.bytes": -1}
# Java's defaults are for low latency. A socket buffer of -1 leaves its size to the kernel, as librdkafka does.
CONSUMER = {"isolation.level": "read_committed", "max.poll.records": 5000, "receive.buffer.bytes": -1}
JAVA = [*MEASURED_JVM, "-Xmx1g", "-XX:+UseSerialGC"]
# `peers/Mask.java` does the same.
MASK = """if .status == "test" { abort }
del(.card)
.email = sha2(string!(.email), variant: "SHA-256")
"""

Settings = Mapping[str, object]


@dataclasses.dataclass(frozen=True)
class Route:
    """A copy of one topic into another. Instances that share a route share its work."""

    name: str
    source: str
    masks: bool = False

    @property
    def target(self) -> str:
        """As MirrorMaker names it."""
        return f"{self.name}.{self.source}"


def prefixed(prefix: str, settings: Settings) -> dict[str, object]:
    return {prefix + name: value for name, value in settings.items()}


def log_of(bench: Bench, name: str, instance: str = "") -> pathlib.Path:
    """Without the run's own suffix, so that logs do not pile up."""
    return bench.logs / f"{name.rsplit('-', 1)[0]}{instance and '-'}{instance}.log"


def java(bench: Bench, peer: str, main: str, name: str, instance: str, settings: Settings, *more: Settings) -> Process:
    """Its arguments are a properties file for each of the settings."""
    files = [bench.scratch / f"{name}-{instance}-{index}.properties" for index in range(1 + len(more))]
    for file, properties in zip(files, [settings, *more], strict=True):
        file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    # Flink's S3 plugin is loaded only where it is used, and last, since it has copies of other libraries.
    jars = sorted((PEERS / peer / "libs").iterdir(), key=lambda jar: ("s3-fs" in jar.name, jar))
    classes = [PEERS / peer / "classes", *(jar for jar in jars if "s3-fs" not in jar.name or "job.files" in settings)]
    options = [
        f"-Dorg.slf4j.simpleLogger.defaultLogLevel={os.environ.get('PEER_LOG', 'warn')}",
        # Only this says which MirrorMaker node has a task.
        "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.connect.runtime.Worker=info",
        f"-Djava.io.tmpdir={bench.scratch}",
        *("-cp", ":".join(map(str, classes))),
    ]
    return Process([*JAVA, *options, main, *map(str, files)], log_of(bench, name, instance), MOVER_CORES)


def mirrormaker(bench: Bench, route: Route, instance: str = "", more: Settings | None = None) -> Process:
    """A dedicated node. `more` overrides its properties: the clusters' aliases are `route.name` and `target`."""
    flow = {
        "enabled": "true",
        "topics": route.source,
        "transaction.boundary": "interval",
        "transaction.boundary.interval.ms": COMMIT_MS,
        **prefixed("producer.override.", PRODUCER),
    }
    # Work that the other movers do not do.
    extras = ["emit.heartbeats", "emit.checkpoints", "emit.offset-syncs", "sync.topic.acls", "sync.topic.configs"]
    settings = {
        "clusters": f"{route.name},target",
        f"{route.name}.bootstrap.servers": bench.broker.bootstrap,
        "target.bootstrap.servers": bench.broker.bootstrap,
        "target.exactly.once.source.support": "enabled",
        "dedicated.mode.enable.internal.rest": "true",
        "listeners": f"http://127.0.0.1:{free_port()}",
        "target.plugin.discovery": "service_load",
        "tasks.max": 1,
        "replication.factor": 1,
        **{f"{kind}.storage.replication.factor": 1 for kind in ["config", "offset", "status"]},
        **{f"{kind}.storage.partitions": 1 for kind in ["offset", "status"]},
        # More than the broker has, so that the topic is not made. It would be mirrored whatever `topics` says.
        "heartbeats.topic.replication.factor": 2,
        **{f"{extra}.enabled": "false" for extra in [*extras, "refresh.groups"]},
        **prefixed(f"{route.name}.consumer.", CONSUMER),
        **prefixed(f"{route.name}->target.", flow),
        **(more or {}),
    }
    return java(bench, "mirrormaker", "org.apache.kafka.connect.mirror.MirrorMaker", route.name, instance, settings)


def job(bench: Bench, route: Route) -> dict[str, object]:
    described = {"source": route.source, "target": route.target, "masks": route.masks}
    return {
        "bootstrap.servers": bench.broker.bootstrap,
        **prefixed("job.", described),
        **prefixed("producer.", PRODUCER),
        **prefixed("consumer.", CONSUMER),
    }


def streams(bench: Bench, route: Route, instance: str = "", more: Settings | None = None) -> Process:
    """`more` overrides its `StreamsConfig`."""
    settings = {
        **job(bench, route),
        "application.id": route.name,
        "processing.guarantee": "exactly_once_v2",
        "commit.interval.ms": COMMIT_MS,
        # Or it would pause a partition, and drop what it has fetched, after each poll.
        "buffered.records.per.partition": 100_000,
        "state.dir": bench.scratch / f"{route.name}-{instance}",
        **(more or {}),
    }
    return java(bench, "streams", "StreamsJob", route.name, instance, settings)


def flink(bench: Bench, route: Route, more: Settings | None = None) -> Process:
    """A whole cluster in one JVM. `more` overrides its configuration; `job.files` picks the file sink."""
    settings = {
        **job(bench, route),
        "job.name": route.name,
        "producer.transaction.timeout.ms": 600_000,
        "parallelism.default": 1,
        "pipeline.object-reuse": "true",
        "execution.checkpointing.mode": "EXACTLY_ONCE",
        "execution.checkpointing.interval": f"{COMMIT_MS}ms",
        "execution.checkpointing.dir": (bench.scratch / route.name).as_uri(),
        "restart-strategy.type": "none",
        "rest.bind-address": "127.0.0.1",
        **(more or {}),
    }
    return java(bench, "flink", "FlinkJob", route.name, "", settings)


def kafka_source(bench: Bench, topic: str, **more: object) -> dict[str, object]:
    return {"kafka": {"bootstrapServers": [bench.broker.bootstrap], "topics": [topic], **more}}


def kafka_sink(bench: Bench, topic: str, **more: object) -> dict[str, object]:
    common = {"topic": topic, "partitioning": "Preserve", "compression": "Lz4", "config": BATCHES}
    return {"kafka": {"bootstrapServers": [bench.broker.bootstrap], **common, **more}}


def copying(bench: Bench, route: Route) -> dict[str, Any]:
    """The spec of a Pipeline for the route."""
    return {
        "source": kafka_source(bench, route.source),
        "sink": kafka_sink(bench, route.target),
        **({"transform": {"vrl": MASK}} if route.masks else {}),
    }


def binary(variable: str, built: pathlib.Path | None) -> str:
    path = os.environ.get(variable) or built
    if not path or not shutil.which(path):
        raise FileNotFoundError(f"{path or variable} is not a program: run `make bench`, or set {variable}")
    return str(path)


def penstock(bench: Bench, name: str, spec: Mapping[str, object], cores: list[int] = MOVER_CORES) -> Process:
    return untuned_penstock(bench, name, {"checkpoint": {"interval": f"{COMMIT_MS}ms"}, **spec}, cores)


def untuned_penstock(bench: Bench, name: str, spec: Mapping[str, object], cores: list[int] = MOVER_CORES) -> Process:
    whole = {"id": name, **spec}
    pipeline = {"apiVersion": "penstock.dev/v1alpha1", "kind": "Pipeline", "metadata": {"name": name}, "spec": whole}
    manifest = bench.scratch / f"{name}.json"
    manifest.write_text(json.dumps(pipeline))
    return Process([binary("PENSTOCK_BINARY", RELEASE / "penstock"), "run", str(manifest)], log_of(bench, name), cores)


def bare(bench: Bench, name: str, *arguments: str, cores: list[int] = MOVER_CORES) -> Process:
    builds = (path for path in RELEASE.glob("deps/bare-*") if not path.suffix)
    newest = max(builds, key=lambda path: path.stat().st_mtime, default=None)
    # As `penstock` sets for itself.
    return Process([binary("BARE_BINARY", newest), *arguments], log_of(bench, name), cores, MALLOC_ARENA_MAX="1")


def start(bench: Bench, mover: str, route: Route) -> Process:
    """One instance, with nothing overridden."""
    if mover == "penstock":
        return penstock(bench, route.name, copying(bench, route))
    peers: dict[str, Callable[[Bench, Route], Process]] = {
        "mirrormaker": mirrormaker,
        "streams": streams,
        "flink": flink,
    }
    return peers[mover](bench, route)
