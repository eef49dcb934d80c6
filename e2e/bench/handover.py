"""How long a committed reader waits for a partition that changes hands, on a scale-up and after SIGKILL."""

import contextlib
import random
import time
from collections.abc import Callable, Mapping

from chaos import checker
from chaos.lab import until

from . import crews
from .cluster import Api, all_cores
from .harness import Bench
from .movers import COMMIT_MS, Route
from .results import OURS
from .traffic import PARTITIONS, Traffic

PEERS: dict[str, type[crews.MirrorMaker | crews.Streams]] = {"mirrormaker": crews.MirrorMaker, "streams": crews.Streams}
# Added to the name of a peer whose timeouts are left as they come.
DEFAULTS = "-defaults"
COMMIT_SECONDS = COMMIT_MS / 1000
STEADY_COMMITS = 3
LONGEST_WAIT_SECONDS = 60


class Trial:
    """One crew under steady input."""

    def __init__(self, crew: crews.Crew, traffic: Traffic) -> None:
        self.crew, self.traffic = crew, traffic
        self.owners: Mapping[int, str] = {}
        # Each owner that a partition was seen to have, since the present step began.
        self.history: set[tuple[int, str]] = set()
        self.stalled: set[int] = set()

    def look(self) -> Mapping[int, str]:
        self.owners = self.crew.owners()
        self.history.update(self.owners.items())
        return self.owners

    def catch_up(self, seconds: float = 180) -> None:
        """Waits until the reader has the next record of each partition."""
        wanted = self.traffic.fed + 1
        until("every partition to flow", lambda: self.look() and not self.traffic.behind(wanted), seconds)

    def settle(self, is_wanted: Callable[[set[str]], bool]) -> None:
        """Waits until every partition has flowed twice under owners that are as wanted, and have not changed."""

        def is_settled() -> bool:
            owners = self.look()
            if len(owners) < len(PARTITIONS) or not is_wanted(set(owners.values())):
                return False
            self.catch_up()
            self.catch_up()
            return self.look() == owners

        until("the partitions to settle", is_settled)

    def begin(self) -> float:
        self.history = set(self.owners.items())
        return time.monotonic()

    def pauses(self, step: str, began: float, lost: set[int]) -> dict[str, float]:
        ended = time.monotonic()
        moved = lost | {p for p in PARTITIONS if sum(partition == p for partition, _ in self.history) > 1}
        figures = {f"{step}_pause_seconds": self.traffic.longest_pause(moved, began, ended)}
        if unmoved := set(PARTITIONS) - moved:
            figures[f"{step}_unmoved_pause_seconds"] = self.traffic.longest_pause(unmoved, began, ended)
        return figures | {f"{step}_moved_partitions": len(moved)}

    def start(self) -> dict[str, float]:
        self.crew.add()
        self.settle(lambda owners: len(owners) == 1)
        began = self.begin()
        time.sleep(STEADY_COMMITS * COMMIT_SECONDS)
        return {"steady_pause_seconds": self.traffic.longest_pause(PARTITIONS, began, time.monotonic())}

    def scale_up(self) -> dict[str, float]:
        began = self.begin()
        self.crew.add()
        self.settle(lambda owners: len(owners) == 2)
        return self.pauses("scale_up", began, set())

    def kill(self, victim: str) -> dict[str, float]:
        lost = {partition for partition, owner in self.owners.items() if owner == victim}
        # The wait before this ended on a commit, and a crash comes at any point between two.
        time.sleep(random.uniform(0, COMMIT_SECONDS))
        began = self.begin()
        self.crew.kill(victim)
        wanted = self.traffic.fed + 1
        try:
            self.catch_up(LONGEST_WAIT_SECONDS)
        except TimeoutError:
            self.stalled = self.traffic.behind(wanted)
            if not self.stalled or self.stalled - lost:
                raise
        else:
            self.settle(bool)
        return self.pauses("kill", began, lost) | {"kill_pause_is_cut_short": float(bool(self.stalled))}

    def drain(self) -> None:
        self.traffic.stop_feeding()
        # If records are missing, the check says how many.
        with contextlib.suppress(TimeoutError):
            until("the last records", lambda: self.traffic.behind(self.traffic.fed) <= self.stalled, 30)


def measure(bench: Bench, api: Api, mover: str) -> None:
    name = bench.name(f"handover-{mover}")
    route = Route(name, source=name.rpartition("-")[2])
    with contextlib.ExitStack() as undo:
        undo.callback(bench.broker.delete, route.source)
        for topic in [route.source, route.target]:
            bench.broker.create(topic, len(PARTITIONS))
        crew: crews.Crew
        if mover == OURS:
            crew = crews.Penstock(bench, route, api, undo)
        else:
            crew = PEERS[mover.removesuffix(DEFAULTS)](bench, route, mover in PEERS, undo)
        with Traffic(bench.broker.bootstrap, route.source, route.target) as traffic:
            trial = Trial(crew, traffic)
            figures = trial.start()
            first = set(trial.owners.values())
            figures |= trial.scale_up()
            (second,) = set(trial.owners.values()) - first
            figures |= trial.kill(second)
            trial.drain()
    traffic.require_exact(trial.stalled)
    if trial.stalled and mover == OURS:
        raise RuntimeError(f"partitions {sorted(trial.stalled)} did not go on after SIGKILL")
    bench.results.add("handover", mover, **figures)


def judge(bench: Bench) -> None:
    results = bench.results
    for step in ["scale_up", "kill"]:
        for peer in [*PEERS, *(peer + DEFAULTS for peer in PEERS)]:
            results.compare("handover", f"{step}_pause_seconds", [peer], at_most=1 / 5)
            if step == "kill" and results.median("handover", peer, "kill_pause_is_cut_short"):
                results.verdicts[-1] += f"; {peer}'s pause is at least that stated, so the ratio is at most this"
        steady = results.median("handover", OURS, "steady_pause_seconds")
        if steady and (unmoved := results.median("handover", OURS, f"{step}_unmoved_pause_seconds")):
            # A missed commit would double it.
            results.target(f"handover, {step}_unmoved_pause_seconds over the steady one", unmoved / steady, at_most=1.5)


def run(bench: Bench) -> None:
    checker.prove_that_it_can_fail()
    # Starting the broker sets a core aside, so that comes first.
    bench.broker.await_ready()
    with all_cores(), Api() as api:
        for mover in bench.turns([OURS, *PEERS]):
            measure(bench, api, mover)
        # These mostly wait for timers, so once is enough.
        for peer in filter(bench.movers.__contains__, PEERS):
            measure(bench, api, peer + DEFAULTS)
    judge(bench)
