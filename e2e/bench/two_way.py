"""`two-way` and `verify`: a mirror into the lab's cluster beside its reverse, and the comparison of a mirror with its source."""

import contextlib
import json
import os
import time

from confluent_kafka.admin import AdminClient

from . import measure, movers
from .harness import Bench
from .judge import Input, WrongOutput
from .process import MOVER_CORES, Process
from .results import OURS

FAR_SIDE = os.environ["KAFKA_BOOTSTRAP"]


def mirroring(topic: str, source: str, target: str, **more: object) -> dict[str, dict[str, dict[str, object]]]:
    return {
        "source": {"kafka": {"bootstrapServers": [source], "topics": [topic]}},
        "sink": {"kafka": {"bootstrapServers": [target], **more}},
    }


def verify(bench: Bench, name: str, given: Input) -> dict[str, float]:
    binary = movers.binary("PENSTOCK_BINARY", movers.RELEASE / "penstock")
    command = [binary, "verify", "-o", "json", str(bench.scratch / f"{name}.json")]
    with Process(command, movers.log_of(bench, name, "verify"), MOVER_CORES) as process:
        process.await_success()
        cpu_seconds, peak = process.cpu_seconds(), process.peak_rss_bytes()
    found = json.loads(process.log.read_text().splitlines()[-1])
    if (matched := sum(partition["matched"] for partition in found["partitions"])) != given.records:
        raise WrongOutput(f"{name} has copied {matched} records, not {given.records}")
    return {"verify_records_per_cpu_second": given.records / cpu_seconds, "verify_peak_rss_bytes": peak}


def copy(bench: Bench, case: str, given: Input) -> dict[str, float]:
    out, back, home = bench.name(case.replace("_", "-")), bench.name("back"), bench.broker.bootstrap
    settings: dict[str, dict[str, object]] = {"two_way": {"reverseOf": back}, "records": {"forwardBatches": False}}
    with contextlib.ExitStack() as running:
        consumed = running.enter_context(bench.broker.group(f"penstock.{out}", given.topic, given.lanes))
        if case == "two_way":
            running.enter_context(movers.penstock(bench, back, mirroring(given.topic, FAR_SIDE, home, reverseOf=out)))
        spec = mirroring(given.topic, home, FAR_SIDE, **settings.get(case, {}))
        process = running.enter_context(movers.penstock(bench, out, spec))
        measure.watch(process, lambda: consumed() / given.records)
        figures = {f"{case}_records_per_cpu_second": given.records / process.cpu_seconds()}
        figures[f"{case}_seconds"] = time.monotonic() - process.began
    if sum(bench.broker.ends(given.topic, given.lanes)) != given.records:
        raise WrongOutput(f"records have come back to {given.topic}")
    verified = verify(bench, out, given)
    far_side = AdminClient({"bootstrap.servers": FAR_SIDE, "log_level": 0})
    far_side.delete_topics([given.topic])[given.topic].result()
    return figures | (verified if case == "records" else {})


def run(bench: Bench) -> None:
    given, results = bench.input(bench.records), bench.results
    for mover in bench.turns([OURS]):
        if "two-way" in bench.workloads:
            results.add("two-way", mover, **copy(bench, "one_way", given), **copy(bench, "two_way", given))
        if "verify" in bench.workloads:
            results.add("verify", mover, **copy(bench, "records", given))
    results.compare_cases("two-way", "records_per_cpu_second", "two_way", "one_way", at_least=0.9)
    results.compare_cases("verify", "records_per_cpu_second", "verify", "records", at_least=0.5)
