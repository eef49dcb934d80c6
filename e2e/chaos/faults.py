"""The faults. Each lasts as long as its `with` block, and raises `Unavailable` if it cannot strike now."""

import contextlib
import dataclasses
import itertools
import json
import os
import pathlib
import random
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from . import fragile, node, proxy, resharding
from .fragile import Fragile
from .lab import IP, OPERATOR_NAMESPACE, STATE, Unavailable, Witness, kubectl, objects, run, until
from .proxy import StoreProxy
from .resharding import Reshard
from .routes import ENDLESS, condition
from .servers import BROKER_PORTS, Server, await_catalog, await_store

BROKERS = f"{{ {', '.join(map(str, BROKER_PORTS))} }}"
TABLES = itertools.count()
# For how long the fault follows its reshard, which other faults may hold up for longer.
RESHARD_WATCH_SECONDS = 45


@dataclasses.dataclass
class World:
    namespace: str
    brokers: list[Server]
    minio: Server
    proxy: StoreProxy
    catalog: Server
    catalog_proxy: StoreProxy
    witness: Witness
    fragile_mirror: Fragile
    second_node: node.SecondNode = dataclasses.field(default_factory=node.SecondNode)
    reshards: list[Reshard] = dataclasses.field(default_factory=list)
    busy: set[str] = dataclasses.field(default_factory=set)
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    @contextlib.contextmanager
    def alone(self, part: str) -> Iterator[None]:
        """Two brokers down at once would leave Kafka itself unable to write."""
        with self.lock:
            if part in self.busy:
                raise Unavailable(f"{part} has a fault already")
            self.busy.add(part)
        try:
            yield
        finally:
            self.busy.remove(part)


@dataclasses.dataclass
class Strike:
    world: World
    dice: random.Random
    # What it hit, for the report.
    detail: str = ""

    def pod(self, namespace: str, name_part: str = "") -> dict[str, Any]:
        pods = [
            pod
            for pod in objects(namespace, "pods")
            if name_part in pod["metadata"]["name"]
            and "podIP" in pod["status"]
            # The pods of a lost node are still said to be running.
            and (self.world.second_node.is_on or not node.hosts(pod))
            and any("running" in container["state"] for container in pod["status"].get("containerStatuses", []))
        ]
        if not pods:
            raise Unavailable("no pod is running")
        pod = self.dice.choice(pods)
        self.detail = f"{pod['metadata']['name']} on {pod['spec']['nodeName']}"
        return pod

    def worker_address(self, name_part: str = "") -> str:
        return str(self.pod(self.world.namespace, name_part)["status"]["podIP"])

    def patch(self, spec: dict[str, Any], pipeline: str = "") -> None:
        """Of any Pipeline, unless one is named."""
        self.detail = pipeline or self.dice.choice(objects(self.world.namespace, "pipelines"))["metadata"]["name"]
        kubectl(
            self.world.namespace, "patch", "pipeline", self.detail, "--type=merge", "-p", json.dumps({"spec": spec})
        )

    def send(self, pod: dict[str, Any], name: str) -> None:
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        on_its_node = ["second-node", "exec"] if node.hosts(pod) else []
        run(*on_its_node, "ctr", "-n", "k8s.io", "tasks", "kill", "--signal", name, container)

    @contextlib.contextmanager
    def frozen(self, pod: dict[str, Any]) -> Iterator[None]:
        self.send(pod, "SIGSTOP")
        try:
            yield
        finally:
            # The kubelet may have ended it meanwhile, or its node may be lost.
            with contextlib.suppress(Unavailable):
                self.send(pod, "SIGCONT")

    @contextlib.contextmanager
    def dropping(self, family: str, **matches: str) -> Iterator[None]:
        """Drops the packets that match, at each named hook."""
        table = f"{family} chaos{os.getpid()}_{next(TABLES)}"
        chains = [
            f"chain at_{hook} {{ type filter hook {hook} priority -10; {match} counter drop; }}\n"
            for hook, match in matches.items()
        ]
        run("nft", "-f", "-", given=f"table {table} {{\n{''.join(chains)}}}\n")
        try:
            yield
        finally:
            packets = sum(map(int, re.findall(r"packets (\d+)", run("nft", f"list table {table}"))))
            run("nft", f"delete table {table}")
            self.detail += f", {packets} packets"

    def cut(self, address: str, ports: str) -> contextlib.AbstractContextManager[None]:
        return self.dropping(
            "inet", input=f"ip saddr {address} tcp dport {ports}", output=f"ip daddr {address} tcp sport {ports}"
        )


Fault = Callable[[Strike], contextlib.AbstractContextManager[None]]
# By name, each with the least and the most seconds that it lasts.
FAULTS: dict[str, tuple[Fault, float, float]] = {}


def fault(least: float = 0, most: float = 0) -> Callable[[Callable[[Strike], Iterator[None]]], None]:
    def register(strike: Callable[[Strike], Iterator[None]]) -> None:
        FAULTS[strike.__name__.replace("_", " ")] = (contextlib.contextmanager(strike), least, most)

    return register


@fault()
def worker_killed(strike: Strike) -> Iterator[None]:
    strike.send(strike.pod(strike.world.namespace), "SIGKILL")
    yield


@fault(3, 25)
def worker_frozen(strike: Strike) -> Iterator[None]:
    with strike.frozen(strike.pod(strike.world.namespace)):
        yield


@fault()
def scaled(strike: Strike) -> Iterator[None]:
    replicas = strike.dice.choice([1, 2, 3])
    strike.patch({"replicas": replicas})
    strike.detail += f" to {replicas}"
    yield


@fault()
def rolled_out(strike: Strike) -> Iterator[None]:
    strike.patch({"pod": {"annotations": {"chaos": str(strike.dice.getrandbits(32))}}})
    yield


def plan_reshard(strike: Strike) -> Reshard:
    """A backfill may end before its reshard does, so none is chosen until the run has completed one."""
    takes_any = any(earlier.is_complete for earlier in strike.world.reshards)
    pipelines = [
        pipeline
        for pipeline in objects(strike.world.namespace, "pipelines")
        if "shardCount" in pipeline.get("status", {})
        and not condition(pipeline, "Succeeded")
        and (takes_any or pipeline["metadata"]["name"] in ENDLESS)
    ]
    if not pipelines:
        raise Unavailable("no Pipeline has its shards yet")
    pipeline = strike.dice.choice(pipelines)
    before, asked = pipeline["status"]["shardCount"], pipeline["spec"]["shards"]
    after = strike.dice.choice([count for count in resharding.COUNTS if count not in (before, asked)])
    return Reshard(pipeline["metadata"]["name"], before, after)


@fault()
def reshard(strike: Strike) -> Iterator[None]:
    """Edits `spec.shards`. Half of the time, it kills a pod that holds shards once the change itself has begun."""
    namespace, kills, change = strike.world.namespace, strike.dice.random() < 0.5, plan_reshard(strike)
    strike.patch({"shards": change.after}, change.pipeline)
    strike.world.reshards.append(change)
    yield

    def is_over() -> bool:
        found = objects(namespace, "pipelines", f"--field-selector=metadata.name={change.pipeline}")
        if not found or found[0]["spec"]["shards"] != change.after:
            return True
        change.note(found[0])
        holders = sorted({shard["pod"] for shard in found[0]["status"].get("shards", []) if "pod" in shard})
        if kills and not change.has_killed and holders and resharding.is_under_way(found[0]):
            strike.send(strike.pod(namespace, strike.dice.choice(holders)), "SIGKILL")
            change.has_killed = True
        return change.is_complete

    with contextlib.suppress(TimeoutError):
        until("the reshard", is_over, RESHARD_WATCH_SECONDS)
    killed = f", and killed {strike.detail}" if change.has_killed else ""
    strike.detail = f"{change.pipeline} from {change.before} to {change.after} shards{killed}"


@fault()
def operator_deleted(strike: Strike) -> Iterator[None]:
    pod = strike.pod(OPERATOR_NAMESPACE)
    strike.send(pod, "SIGKILL")
    with contextlib.suppress(Unavailable):
        kubectl(OPERATOR_NAMESPACE, "delete", "pod", pod["metadata"]["name"], "--wait=false")
    yield


@fault(5, 25)
def operator_frozen(strike: Strike) -> Iterator[None]:
    with strike.frozen(strike.pod(OPERATOR_NAMESPACE)):
        yield


@contextlib.contextmanager
def stopped(daemon: str) -> Iterator[None]:
    """Kills one of the lab's Kubernetes processes, and starts it again afterwards."""
    noted = STATE / f"log/{daemon}.pid"
    process = int(noted.read_text())
    command = pathlib.Path(f"/proc/{process}/cmdline").read_text().split("\0")[:-1]
    if command[:1] != [daemon]:
        raise RuntimeError(f"process {process} is not the lab's {daemon}")
    os.kill(process, signal.SIGKILL)
    try:
        yield
    finally:
        with (STATE / f"log/{daemon}").open("a") as log:
            again = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        noted.write_text(str(again.pid))


@fault(3, 15)
def api_server_killed(strike: Strike) -> Iterator[None]:
    """Kubernetes' own clients go with it. Left running, they back off for up to two minutes and start no pod."""
    with strike.world.alone("the API server"), contextlib.ExitStack() as undo:
        undo.callback(strike.world.second_node.restart_kubelet)
        for client in ["kubelet", "kube-scheduler", "kube-controller-manager"]:
            undo.enter_context(stopped(client))
        undo.callback(until, "the API server", lambda: kubectl("default", "get", "--raw", "/readyz"))
        undo.enter_context(stopped("kube-apiserver"))
        yield


def shards(namespace: str) -> dict[tuple[str, int], dict[str, Any]]:
    """By Pipeline and number, for the Pipelines that have not ended."""
    return {
        (pipeline["metadata"]["name"], shard["id"]): shard
        for pipeline in objects(namespace, "pipelines")
        if "status" in pipeline and not condition(pipeline, "Succeeded")
        for shard in pipeline["status"].get("shards", [])
    }


@fault()
def node_lost(strike: Strike) -> Iterator[None]:
    """The second node loses power. It comes back only after pods on the first have claimed the shards that it ran."""
    world = strike.world
    with world.alone("the second node"):
        pods = {pod["metadata"]["name"] for pod in objects(world.namespace, "pods") if node.hosts(pod)}
        # The fragile mirror may be waiting for a remedy, which in turn waits for its old pods to stop.
        epochs = {
            (pipeline, number): shard["epoch"]
            for (pipeline, number), shard in shards(world.namespace).items()
            if shard.get("pod") in pods and shard.get("state") == "Running" and pipeline != fragile.NAME
        }
        if not epochs:
            raise Unavailable("the second node runs no shard")
        moved_after: dict[tuple[str, int], float] = {}

        def have_moved() -> bool:
            now = shards(world.namespace)
            for key, epoch in epochs.items():
                if key not in now or (now[key].get("pod") not in pods and now[key]["epoch"] > epoch):
                    moved_after.setdefault(key, time.time() - lost_at)
            return len(moved_after) == len(epochs)

        lost_at = time.time()
        with world.second_node.off():
            yield
            until("the lost node's shards to move", have_moved, 300)
            # Sometimes it is back before Kubernetes has noticed, and sometimes after its pods were evicted.
            time.sleep(strike.dice.uniform(0, 75))
        first, last = min(moved_after.values()), max(moved_after.values())
        strike.detail = f"{len(pods)} pods, whose {len(epochs)} shards moved after {first:.0f} to {last:.0f} s"


def revive(broker: Server) -> None:
    broker.start()
    # Until its session ends, the others may still count the killed process as in step.
    until("the broker", lambda: run("kcat", "-b", f"{IP}:{BROKER_PORTS[int(broker.name[-1])]}", "-L", "-m", "3"))


@fault()
def unclean_election(strike: Strike) -> Iterator[None]:
    """The fragile source's follower comes back as its leader, and lacks records that the mirror has committed."""
    world, mirror = strike.world, strike.world.fragile_mirror
    with world.alone(fragile.NAME):
        with world.alone("Kafka"):
            until("every replica", lambda: world.witness.ask("inSync"))
            led_by = mirror.source()["leader"]
            leader, follower = world.brokers[led_by], world.brokers[1 - led_by]
            strike.detail = f"{follower.name} in place of {leader.name}"
            yield
            follower.kill()
            until("the follower to be left behind", lambda: mirror.source()["inSync"] == 1)
            mirror.await_copy_of_next()
            leader.kill()
            revive(follower)

            def is_elected() -> bool:
                world.witness.ask("electUncleanly", fragile.SOURCE, partition=0)
                return mirror.source()["leader"] == 1 - led_by

            until("the unclean election", is_elected)
            revive(leader)
            until("every replica", lambda: world.witness.ask("inSync"))
        mirror.answer("DataLost", {"action": "Skip"})


@fault()
def target_recreated(strike: Strike) -> Iterator[None]:
    world, mirror = strike.world, strike.world.fragile_mirror
    with world.alone(fragile.NAME):
        with world.alone("Kafka"):
            yield
            world.witness.ask("delete", fragile.NAME)
            until("the new target", mirror.create_target)
        mirror.answer("TargetChanged", {"action": "Reset", "to": {"position": "Earliest"}})


@fault(2, 15)
def broker_killed(strike: Strike) -> Iterator[None]:
    with strike.world.alone("Kafka"):
        broker = strike.dice.choice(strike.world.brokers)
        strike.detail = broker.name
        broker.kill()
        try:
            yield
        finally:
            revive(broker)
            until("every replica", lambda: strike.world.witness.ask("inSync"))


@fault()
def leaders_moved(strike: Strike) -> Iterator[None]:
    with strike.world.alone("Kafka"):
        strike.detail = f"{strike.world.witness.ask('moveLeaders')} partitions"
    yield


@fault(1, 10)
def minio_killed(strike: Strike) -> Iterator[None]:
    with strike.world.alone("MinIO"):
        strike.world.minio.kill()
        try:
            yield
        finally:
            strike.world.minio.start()
            await_store()


@fault(1, 10)
def catalog_killed(strike: Strike) -> Iterator[None]:
    with strike.world.alone("the catalog"):
        strike.world.catalog.kill()
        try:
            yield
        finally:
            strike.world.catalog.start()
            await_catalog()


@fault(3, 25)
def cut_from_brokers(strike: Strike) -> Iterator[None]:
    with strike.cut(strike.worker_address("kafka"), BROKERS):
        yield


@fault(3, 25)
def cut_from_store(strike: Strike) -> Iterator[None]:
    with strike.cut(strike.worker_address("s3"), str(proxy.PORT)):
        yield


@fault(6, 25)
def cut_from_operator(strike: Strike) -> Iterator[None]:
    # The operator is on the first node, which bridges its packets to a pod there and routes them to one on the second.
    # A kubelet's probes are not forwarded, so it still finds the worker healthy.
    pod = strike.pod(strike.world.namespace)
    with strike.dropping("inet" if node.hosts(pod) else "bridge", forward=f"ip daddr {pod['status']['podIP']}"):
        yield


@fault(3, 20)
def commit_answers_dropped(strike: Strike) -> Iterator[None]:
    # After 52 bytes of headers, an answer to EndTxn has 14 to 16, or 26 under transactions v2.
    address = strike.worker_address("kafka-kafka")
    with strike.dropping("inet", output=f"ip daddr {address} tcp sport {BROKERS} ip length {{ 66-68, 78 }}"):
        yield


def answers_dropped(strike: Strike, between: StoreProxy) -> Iterator[None]:
    with strike.world.alone(f"the proxy of port {between.servers_port}"):
        before = between.dropped
        between.drops_answers.set()
        try:
            yield
        finally:
            between.drops_answers.clear()
            strike.detail = f"{between.dropped - before} answers"


@fault(2, 10)
def store_answers_dropped(strike: Strike) -> Iterator[None]:
    return answers_dropped(strike, strike.world.proxy)


@fault(3, 15)
def catalog_answers_dropped(strike: Strike) -> Iterator[None]:
    return answers_dropped(strike, strike.world.catalog_proxy)
