"""A Node with no kubelet. Its pods are said to be running, at addresses where simulated workers answer."""

import contextlib
import datetime
import ipaddress
import threading
from collections.abc import Callable, Iterator

from chaos.lab import run, until

from .cluster import Api, Object, pods_in
from .simulated_workers import Worker, serving

# Outside the bridge's subnet, so that a pod sends it all to its gateway and needs no neighbour entry for each.
ADDRESSES = ipaddress.ip_network("10.245.0.0/16")
MARK = "penstock.dev/simulated"
HEARTBEAT_SECONDS = 10
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")


def running(pod: Object, address: str) -> Object:
    """As much as a kubelet would say, since the operator has to parse it."""
    since, container = now(), pod["spec"]["containers"][0]
    reached = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
    state = {"state": {"running": {"startedAt": since}}, "ready": True, "started": True, "restartCount": 0}
    names = {"name": container["name"], "image": container["image"], "imageID": container["image"]}
    return {
        "phase": "Running",
        "startTime": since,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": since} for kind in reached],
        "containerStatuses": [{**names, **state}],
    }


class Node:
    """It takes the pods of one namespace, and is named after it."""

    def __init__(self, api: Api, namespace: str) -> None:
        self.api, self.name, self.stopped = api, namespace, threading.Event()
        self.workers: dict[str, Worker] = {}
        self.failure: Exception | None = None
        # For a Pipeline's `spec.pod`.
        self.placement = {"nodeSelector": {MARK: namespace}, "tolerations": [{"key": MARK, "operator": "Exists"}]}

    @contextlib.contextmanager
    def up(self) -> Iterator[None]:
        room = {"cpu": "100k", "memory": "1Pi", "pods": str(ADDRESSES.num_addresses)}
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now(), "lastTransitionTime": now()}
        node = {
            "metadata": {"name": self.name, "labels": {MARK: self.name}},
            "spec": {"taints": [{"key": MARK, "effect": "NoSchedule"}]},
            "status": {"capacity": room, "allocatable": room, "conditions": [ready]},
        }
        with contextlib.ExitStack() as undo:
            run("ip", "route", "replace", "local", str(ADDRESSES), "dev", "lo")
            undo.callback(run, "ip", "route", "delete", "local", str(ADDRESSES), "dev", "lo")
            undo.enter_context(serving(self.workers))
            undo.enter_context(self.api.created("/api/v1/nodes", node))
            undo.enter_context(
                self.api.created(LEASES, {"metadata": {"name": self.name}, "spec": {"renewTime": now()}})
            )
            undo.callback(self.remove_pods)
            undo.callback(self.stopped.set)
            self.in_background(self.beat)
            self.in_background(self.start_pods)
            yield

    def in_background(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:  # noqa: BLE001
                self.failure = error

        threading.Thread(target=guarded, daemon=True).start()

    def require_no_failure(self) -> None:
        if self.failure:
            raise RuntimeError("the simulated node has failed") from self.failure

    def beat(self) -> None:
        """Or Kubernetes would mark the node's pods as not ready."""
        while not self.stopped.wait(HEARTBEAT_SECONDS):
            self.api.call("PATCH", f"{LEASES}/{self.name}", {"spec": {"renewTime": now()}})

    def start_pods(self) -> None:
        addresses, started = ADDRESSES.hosts(), set()
        for _, pod in self.api.watch(pods_in(self.name)):
            if self.stopped.is_set():
                return
            name = pod["metadata"]["name"]
            if pod["spec"].get("nodeName") == self.name and name not in started:
                started.add(name)
                address = str(next(addresses))
                self.workers[address] = Worker(name)
                self.api.call("PATCH", f"{pods_in(self.name)}/{name}/status", {"status": running(pod, address)})

    def remove_pods(self) -> None:
        """With no kubelet to confirm it, a pod goes only by force. Its owners go first, or they would replace it."""
        owners = ["penstock.dev/v1alpha1/pipelines", "apps/v1/deployments", "apps/v1/replicasets"]
        paths = [
            f"/apis/{group}/namespaces/{self.name}/{kind}" for group, _, kind in (o.rpartition("/") for o in owners)
        ]

        def is_empty() -> bool:
            removed = [
                self.api.call("DELETE", path, {"gracePeriodSeconds": 0}) for path in [*paths, pods_in(self.name)]
            ]
            return not any(answer["items"] for answer in removed)

        until("the simulated pods to go", is_empty, 600)
