"""What every workload is given: the settings, the results, and servers and inputs that start when first used."""

import contextlib
import functools
import os
import pathlib
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence

from chaos.lab import STATE

from .broker import Broker
from .judge import FULL_BATCHES, Feed, Input, Judge
from .process import CORES, OTHER_CORES, pin, pin_lab
from .results import Results

MOVERS = ["penstock", "penstock-librdkafka", "mirrormaker", "streams", "flink", "connect", "bare"]
PARTITIONS = 16


def positive(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal() or int(text) == 0:
        sys.exit(f"bench: {variable} must be a whole number above 0, not {text!r}")
    return int(text)


class Bench:
    def __init__(
        self, output: pathlib.Path, workloads: list[str], records: int, repeats: int, cleanup: contextlib.ExitStack
    ) -> None:
        self.workloads, self.records, self.repeats, self.cleanup = workloads, records, repeats, cleanup
        # For the workloads in which a record costs more.
        self.fewer_records = records * 3 // 8
        self.movers = os.environ.get("MOVERS", "").replace(",", " ").split() or MOVERS
        if unknown := [mover for mover in self.movers if mover not in MOVERS]:
            sys.exit(f"bench: there is no mover {unknown[0]}: choose from {', '.join(MOVERS)}")
        self.logs = output / "logs"
        self.logs.mkdir(parents=True, exist_ok=True)
        self.results = Results(output / "results.json")
        self.scratch = pathlib.Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=STATE)))
        self.inputs: dict[tuple[int, int, Feed], Input] = {}

    @functools.cached_property
    def broker(self) -> Broker:
        """From here on, the lab and this process keep off the movers' core."""
        broker = Broker(self.scratch, self.logs)
        self.cleanup.enter_context(broker.process)
        self.cleanup.callback(pin_lab, CORES)
        pin_lab(OTHER_CORES)
        pin(os.getpid(), OTHER_CORES)
        broker.await_ready()
        broker.await_coordinators()
        return broker

    @functools.cached_property
    def judge(self) -> Judge:
        judge = Judge(self.broker, self.logs)
        self.cleanup.callback(judge.close)
        judge.prove_that_it_can_fail(self.scratch)
        return judge

    def input(self, records: int, partitions: int = PARTITIONS, feed: Feed = FULL_BATCHES) -> Input:
        """A topic of orders. It is fed once, however many workloads read it."""
        key = (records, partitions, feed)
        if key not in self.inputs:
            self.inputs[key] = self.judge.feed(self.name("orders"), *key)
        return self.inputs[key]

    def discard(self, given: Input) -> None:
        """Deletes an input, so that it does not weigh on the broker or the page cache in later workloads."""
        self.inputs = {key: kept for key, kept in self.inputs.items() if kept != given}
        self.broker.delete(given.topic)

    def turns(self, movers: Sequence[str]) -> Iterator[str]:
        """Each of these that `MOVERS` allows, once in each repeat, so that a slow minute hits them all alike."""
        for _ in range(self.repeats):
            yield from (mover for mover in movers if mover in self.movers)

    @staticmethod
    def name(mover: str) -> str:
        """A name for one run, under which nothing is stored yet."""
        return f"{mover}-{uuid.uuid4().hex[:8]}"
