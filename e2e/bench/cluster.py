"""The lab's API server and the installed operator, for the workloads that need Kubernetes."""

import contextlib
import http.client
import json
import os
import subprocess
from collections.abc import Iterator
from typing import Any, Self

from chaos.lab import OPERATOR_NAMESPACE, Unavailable, run, until

from .process import CORES, pin, pin_lab

Object = dict[str, Any]
PIPELINE = {"apiVersion": "penstock.dev/v1alpha1", "kind": "Pipeline"}


def pipelines_in(namespace: str) -> str:
    return f"/apis/penstock.dev/v1alpha1/namespaces/{namespace}/pipelines"


def pods_in(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"


class Api:
    """One proxy serves every request, since starting kubectl for each would take more CPU than what is measured."""

    def __init__(self) -> None:
        self.proxy = subprocess.Popen(["kubectl", "proxy", "--port=0"], stdout=subprocess.PIPE, text=True)
        assert self.proxy.stdout
        self.address = self.proxy.stdout.readline().split()[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.proxy.kill()
        self.proxy.wait()

    @contextlib.contextmanager
    def open(self, method: str, path: str, body: Object | None = None) -> Iterator[http.client.HTTPResponse]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with contextlib.closing(http.client.HTTPConnection(self.address)) as connection:
            connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": kind})
            response = connection.getresponse()
            if response.status == 404:
                raise FileNotFoundError(path)
            if response.status >= 300:
                raise Unavailable(f"{method} {path}: {response.read().decode()}")
            yield response

    def call(self, method: str, path: str, body: Object | None = None) -> Object:
        with self.open(method, path, body) as response:
            return dict(json.load(response))

    def items(self, path: str) -> list[Object]:
        return list(self.call("GET", path)["items"])

    def watch(self, path: str) -> Iterator[tuple[str, Object]]:
        """Each object as it is now, then each change. The server ends a watch that falls behind, so some may repeat."""
        while True:
            with self.open("GET", f"{path}?watch=true") as response:
                for event in map(json.loads, response):
                    if event["type"] != "ERROR":
                        yield event["type"], event["object"]

    @contextlib.contextmanager
    def created(self, path: str, body: Object) -> Iterator[Object]:
        """An object that lasts as long as the `with` block."""
        made = self.call("POST", path, body)
        try:
            yield made
        finally:
            self.remove(f"{path}/{made['metadata']['name']}")

    def remove(self, path: str) -> None:
        def is_gone() -> bool:
            try:
                self.call("GET", path)
            except FileNotFoundError:
                return True
            return False

        self.call("DELETE", path)
        until(f"{path} to go", is_gone, 600)

    def namespace(self, name: str) -> contextlib.AbstractContextManager[Object]:
        return self.created("/api/v1/namespaces", {"metadata": {"name": name}})

    def operator(self) -> Object:
        pods = [pod for pod in self.items(pods_in(OPERATOR_NAMESPACE)) if "deletionTimestamp" not in pod["metadata"]]
        if len(pods) != 1:
            raise RuntimeError(f"this needs one operator, and there are {len(pods)}: run e2e/lab install")
        return pods[0]


def process_of(pod: Object) -> int:
    """The id, in the lab, of the process in the pod's one container."""
    container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    tasks = (line.split() for line in run("ctr", "-n", "k8s.io", "tasks", "list").splitlines())
    return next(int(task[1]) for task in tasks if task[0] == container)


@contextlib.contextmanager
def all_cores() -> Iterator[None]:
    """Pods are part of the lab, so here no core is set aside for a mover."""

    def move(cores: list[int]) -> None:
        pin_lab(cores)
        pin(os.getpid(), cores)

    before = sorted(os.sched_getaffinity(0))
    move(CORES)
    try:
        yield
    finally:
        move(before)
