"""`reshard`: how long a partition goes without a commit while a mirror of 1,000 partitions changes its number of shards."""

import contextlib
import itertools
import time

from chaos import checker
from chaos.lab import until

from . import movers
from .cluster import Api, all_cores
from .deployed import Deployed, deploy
from .harness import Bench, positive
from .movers import COMMIT_MS, Route
from .results import OURS
from .traffic import Traffic

SHARDS = [16, 32, 8]
# Each edit's count, by the name that its figures get.
STEPS = {f"{before}_to_{after}": after for before, after in itertools.pairwise(SHARDS)}
PODS = 2
# Every partition gets two records for each commit.
TICK_SECONDS = COMMIT_MS / 2000
STEADY_SECONDS = 5
# The kernel reads ahead in each index that the broker maps, and zeroing that for every partition slows it.
SMALL_INDEXES = {"segment.index.bytes": "8192"}
# For the compiler of a broker that has just started.
WARM_UP_SECONDS = 30


Window = tuple[float, float]


def await_flow(traffic: Traffic) -> None:
    """Waits until the reader has the next record of each partition."""
    wanted = traffic.fed + 1
    until("every partition to flow", lambda: not traffic.behind(wanted))


def change(pipeline: Deployed, traffic: Traffic, shards: int) -> Window:
    """From the edit until every partition flows again."""
    edited = time.time()
    pipeline.edit({"shards": shards})
    until(f"{shards} shards", lambda: pipeline.status_at_rest().get("shardCount") == shards, 600)
    await_flow(traffic)
    return edited, time.time()


def steady() -> Window:
    began = time.time()
    time.sleep(STEADY_SECONDS)
    return began, time.time()


def longest_pause(commits: list[list[float]], window: Window) -> float:
    """Between two commits to any one partition. A pause that reaches into the window counts in full."""
    began, ended = window
    pauses = itertools.chain.from_iterable(map(itertools.pairwise, commits))
    return max(later - earlier for earlier, later in pauses if later > began and earlier < ended)


def measure(bench: Bench, api: Api, partitions: int) -> dict[str, float]:
    name = bench.name("reshard")
    route = Route(name, source=name.rpartition("-")[2])
    spec = {
        **movers.copying(bench, route),
        "shards": SHARDS[0],
        "replicas": PODS,
        "checkpoint": {"interval": f"{COMMIT_MS}ms"},
    }
    with contextlib.ExitStack() as undo:
        undo.callback(bench.broker.delete, route.source)
        for topic in [route.source, route.target]:
            bench.broker.create(topic, partitions, SMALL_INDEXES)
        undo.enter_context(api.namespace(name))
        pipeline = undo.enter_context(deploy(bench, api, name, "reshard", spec))
        pipeline.await_rest()
        with Traffic(bench.broker.bootstrap, route.source, route.target, range(partitions), TICK_SECONDS) as traffic:
            # The first records pay for every client's first use of each partition.
            await_flow(traffic)
            time.sleep(WARM_UP_SECONDS)
            windows = {"steady": steady()}
            for step, shards in STEPS.items():
                time.sleep(STEADY_SECONDS)
                windows[step] = change(pipeline, traffic, shards)
            traffic.stop_feeding()
            # If records are missing, the check says how many.
            with contextlib.suppress(TimeoutError):
                until("the last records", lambda: not traffic.behind(traffic.fed), 60)
        commits = [bench.broker.commit_times(route.target, partition) for partition in range(partitions)]
    traffic.require_exact(stalled=[])
    pauses = {f"{step}_pause_seconds": longest_pause(commits, window) for step, window in windows.items()}
    return {"partitions": partitions, **pauses}


def run(bench: Bench) -> None:
    partitions = positive("RESHARD_PARTITIONS", 1000)
    checker.prove_that_it_can_fail()
    # Starting the broker sets a core aside, so that comes first.
    bench.broker.await_ready()
    with all_cores(), bench.broker.on_all_cores(), Api() as api:
        for mover in bench.turns([OURS]):
            bench.results.add("reshard", mover, **measure(bench, api, partitions))
    for step in STEPS:
        if (pause := bench.results.median("reshard", OURS, f"{step}_pause_seconds")) is not None:
            bench.results.target(f"reshard, {step}_pause_seconds", pause, at_most=3)
