"""python3 -m chaos --minutes 30 --seed 1 --output DIRECTORY, inside the lab and with the chart installed."""

import argparse
import collections
import contextlib
import datetime
import pathlib
import shutil
import signal
import sys
import tempfile
import time
from typing import Any

from . import checker, node, proxy, report, resharding, schedule, servers
from .faults import World
from .lab import OPERATOR_NAMESPACE, STATE, Unavailable, Witness, kubectl, objects, until
from .routes import BOUNDED, ENDLESS, MIRRORS, TOPIC, Routes, condition


def is_working(pipeline: dict[str, Any], since: float) -> bool:
    """A status is stale while the operator is away, so it must also show a later checkpoint, or the end."""
    latest = pipeline["status"].get("lastCheckpoint", {})
    is_fresh = latest.get("success", False) and datetime.datetime.fromisoformat(latest["time"]).timestamp() >= since
    return condition(pipeline, "Ready") and (is_fresh or condition(pipeline, "Succeeded"))


def await_working(namespace: str, since: float) -> dict[str, float | None]:
    """For each Pipeline, the seconds after which it was working and stayed so."""
    after: dict[str, float | None] = {}

    def look() -> bool:
        for pipeline in objects(namespace, "pipelines"):
            name = pipeline["metadata"]["name"]
            after[name] = (after.get(name) or time.time() - since) if is_working(pipeline, since) else None
        return all(after.values())

    with contextlib.suppress(TimeoutError):
        until("every Pipeline", look)
    return after


def settle(routes: Routes, scratch: pathlib.Path) -> str:
    """Stops the input, and the Pipelines once they have caught up. Says what has not happened, if anything."""

    def all_are(kind: str, names: list[str]) -> bool:
        found = objects(routes.namespace, "pipelines")
        return all(condition(item, kind) for item in found if item["metadata"]["name"].startswith(tuple(names)))

    routes.stops_feeding.set()
    routes.feeder.join()
    routes.fragile_feeder.join()
    if not (source := routes.tally(TOPIC, scratch)).is_exact():
        raise RuntimeError(f"the input itself is not what was fed: {source}")
    try:
        until("the backfills", lambda: all_are("Succeeded", BOUNDED))
        for route in ENDLESS:
            until(route, lambda: not routes.tally(route, scratch).lost)  # noqa: B023
            kubectl(routes.namespace, "patch", "pipeline", route, "--type=merge", "-p", '{"spec":{"suspend":true}}')
        until("the pods to stop", lambda: all_are("Suspended", ENDLESS))
    except TimeoutError as timeout:
        return f"It {timeout}."
    return ""


def keep_evidence(namespace: str, output: pathlib.Path) -> None:
    commands = {
        "pipelines.yaml": [namespace, "get", "pipelines,pods,events", "-o", "yaml"],
        "workers.log": [namespace, "logs", "-l", "penstock.dev/pipeline", "--prefix", "--tail=-1"],
        "operator.log": [OPERATOR_NAMESPACE, "logs", "deployment/penstock"],
    }
    for name, command in commands.items():
        with contextlib.suppress(Unavailable):
            (output / name).write_text(kubectl(*command))


def run(seed: int, minutes: float, output: pathlib.Path, cleanup: contextlib.ExitStack) -> report.Result:
    data = pathlib.Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=STATE)))
    brokers = []
    for number in range(len(servers.BROKER_PORTS)):
        brokers.append(servers.broker(number, data, output))
        cleanup.callback(brokers[-1].kill)
    minio, witness = servers.minio(data, output), Witness(",".join(servers.BOOTSTRAP))
    cleanup.callback(minio.kill)
    catalog = servers.catalog(data, output)
    cleanup.callback(catalog.kill)
    routes = Routes(f"chaos-{int(time.time())}", witness)
    to_store = proxy.StoreProxy(proxy.PORT, servers.STORE_PORT)
    to_catalog = proxy.StoreProxy(proxy.CATALOG_PORT, servers.CATALOG_PORT)
    world = World(routes.namespace, brokers, minio, to_store, catalog, to_catalog, witness, routes.fragile)
    servers.await_store()
    servers.await_catalog()
    until("the brokers", lambda: witness.ask("inSync"))

    cleanup.callback(node.command, "remove")
    node.command("add")
    cleanup.callback(kubectl, "default", "delete", "namespace", world.namespace, "--wait=false", "--ignore-not-found")
    routes.start()
    if not all(await_working(world.namespace, 0).values()):
        keep_evidence(world.namespace, output)
        raise RuntimeError(f"the Pipelines did not start: see {output}")
    statuses = {found["metadata"]["name"]: found["status"] for found in objects(world.namespace, "pipelines")}
    if [statuses[route]["forwarding"]["enabled"] for route in MIRRORS] != [True, False]:
        raise RuntimeError("the two mirrors do not take the two paths")
    if {node.hosts(pod) for pod in objects(world.namespace, "pods")} != {True, False}:
        raise RuntimeError("the workers are not on both nodes")
    began, kinds = time.time(), schedule.kinds_for(minutes * 60)
    faults = schedule.run(world, kinds, seed, minutes * 60)
    routes.stops_waves.set()
    routes.follower.join()
    ready_after = await_working(world.namespace, max(fault.ended for fault in faults))
    wrong_counts = resharding.await_counts(world.namespace, world.reshards)
    keep_evidence(world.namespace, output)
    events: collections.Counter[str] = collections.Counter()
    for event in objects(world.namespace, "events", "--field-selector=involvedObject.kind=Pipeline"):
        events[event["reason"]] += event.get("series", {}).get("count", 1)
    world.proxy.is_slow = False
    unfinished = settle(routes, data)
    tallies = {route: routes.tally(route, data) for route in ENDLESS + BOUNDED}
    return report.Result(
        seed, began, kinds, faults, tallies, ready_after, events, unfinished, world.reshards, wrong_counts
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="chaos")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--output", type=pathlib.Path, required=True, help="the run gets a directory in this one")
    arguments = parser.parse_args()
    if not arguments.minutes > 0:
        parser.error("--minutes must be above 0")
    checker.prove_that_it_can_fail()
    # So that the faults in progress are undone, and the servers stopped.
    for ending in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(ending, lambda *_: sys.exit(1))
    output = arguments.output / f"seed-{arguments.seed}"
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir(parents=True)
    with contextlib.ExitStack() as cleanup:
        result = run(arguments.seed, arguments.minutes, output, cleanup)
    print(f"\n{report.write(result, output)}\n\nThe report is {output / 'report.md'}")
    return 0 if result.passes() else 1


if __name__ == "__main__":
    sys.exit(main())
