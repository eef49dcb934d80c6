"""Three Kafka brokers, a MinIO and an Iceberg catalog of the run's own, which it may kill."""

import os
import pathlib
import subprocess
import urllib.request

import pyarrow.fs
from pyiceberg.catalog.rest import RestCatalog

from .lab import IP, run, until

BROKER_PORTS = [9292, 9392, 9492]
BOOTSTRAP = [f"{IP}:{port}" for port in BROKER_PORTS]
STORE_PORT, CATALOG_PORT = 9100, 9181
BUCKET = "chaos"
JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]


class Server:
    def __init__(self, name: str, command: list[str], logs: pathlib.Path, **variables: str) -> None:
        self.name, self.command, self.log, self.variables = name, command, logs / f"{name}.log", variables
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=os.environ | self.variables)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def broker(node: int, data: pathlib.Path, logs: pathlib.Path) -> Server:
    port, properties = BROKER_PORTS[node], data / f"kafka-{node}.properties"
    settings = {
        "process.roles": "broker,controller",
        "node.id": node,
        "listeners": f"PLAINTEXT://{IP}:{port},CONTROLLER://127.0.0.1:{port + 1}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": ",".join(f"{id}@127.0.0.1:{port + 1}" for id, port in enumerate(BROKER_PORTS)),
        "log.dirs": data / f"kafka-{node}",
        "auto.create.topics.enable": "false",
        "default.replication.factor": 3,
        "min.insync.replicas": 2,
        "offsets.topic.num.partitions": 3,
        "transaction.state.log.num.partitions": 3,
    }
    properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    run(*JAVA, "kafka.tools.StorageTool", "format", "-c", str(properties), "-t", "cGVuc3RvY2stY2hhb3MtMw")
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return Server(f"kafka-{node}", [*JAVA, quiet, "kafka.Kafka", str(properties)], logs)


def minio(data: pathlib.Path, logs: pathlib.Path) -> Server:
    command = ["minio", "server", "--address", f"{IP}:{STORE_PORT}", "--certs-dir", f"{data}/certs", f"{data}/minio"]
    login = {
        "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
    return Server("minio", command, logs, MINIO_UPDATE="off", MINIO_BROWSER="off", **login)


def await_store() -> None:
    until("MinIO", lambda: urllib.request.urlopen(f"http://{IP}:{STORE_PORT}/minio/health/cluster", timeout=5))


def catalog(data: pathlib.Path, logs: pathlib.Path) -> Server:
    command = ["env", f"--chdir={data}", "iceberg", "Catalog", IP, str(CATALOG_PORT), f"s3://{BUCKET}/warehouse/"]
    return Server("catalog", command, logs, S3_ENDPOINT=f"http://{IP}:{STORE_PORT}")


def await_catalog() -> None:
    until("the catalog", lambda: urllib.request.urlopen(f"http://{IP}:{CATALOG_PORT}/v1/config", timeout=5))


def tables() -> RestCatalog:
    storage = {"s3.endpoint": f"http://{IP}:{STORE_PORT}", "s3.region": "us-east-1"}
    return RestCatalog("chaos", uri=f"http://{IP}:{CATALOG_PORT}", **storage)


def store() -> pyarrow.fs.S3FileSystem:
    return pyarrow.fs.S3FileSystem(
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region="us-east-1",
        endpoint_override=f"http://{IP}:{STORE_PORT}",
        allow_bucket_creation=True,
    )
