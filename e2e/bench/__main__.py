"""python3 -m bench --output DIRECTORY [WORKLOAD...], inside the lab. See docs/benchmarks.md."""

import argparse
import contextlib
import importlib
import pathlib
import signal
import sys
import time

from . import chart
from .harness import Bench, positive

# Each workload's module, which has `run(bench: Bench) -> None`. Workloads of one module share their runs.
WORKLOADS = {
    "mirror": "mirror",
    "mirror-records": "mirror",
    "start": "mirror",
    "mirror-plain": "mirror_batches",
    "mirror-small": "mirror_batches",
    "two-way": "two_way",
    "verify": "two_way",
    "transform": "transform",
    "threads": "threads",
    "archive": "archive",
    "archive-parquet": "archive",
    "archive-avro": "archive",
    "table": "table",
    "far": "far",
    "backfill": "backfill",
    "growth": "growth",
    "idle": "idle",
    "files": "files",
    "handover": "handover",
    "reshard": "reshard",
    "skew": "skew",
    "limit": "limit",
    "operator": "operator_scale",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench")
    parser.add_argument("--output", type=pathlib.Path, required=True, help="for the results, the chart and the logs")
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; by default, all")
    arguments = parser.parse_args()
    chosen = arguments.workloads or list(WORKLOADS)
    if unknown := [name for name in chosen if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}: choose from {', '.join(WORKLOADS)}")
    modules = [importlib.import_module(f".{name}", __package__) for name in dict.fromkeys(map(WORKLOADS.get, chosen))]
    # So that the movers and the broker are stopped, and the lab gets its cores back.
    for ending in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(ending, lambda *_: sys.exit(1))
    began = time.monotonic()
    with contextlib.ExitStack() as cleanup:
        bench = Bench(arguments.output, chosen, positive("RECORDS", 4_000_000), positive("REPEATS", 3), cleanup)
        for module in modules:
            module.run(bench)
            bench.results.save()
    chart.draw(bench.results, arguments.output / "chart.svg")
    print(f"\n{bench.results.summary()}\n\n{bench.results.path}, after {(time.monotonic() - began) / 60:.1f} minutes")
    return 0


if __name__ == "__main__":
    sys.exit(main())
