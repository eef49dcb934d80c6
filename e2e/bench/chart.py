"""Draws each mover's work for a second of CPU and its memory, then Penstock's rate against its own."""

import pathlib

import matplotlib
from matplotlib.figure import Figure, SubFigure

from .harness import MOVERS
from .results import OURS, Results

WORKLOADS = [
    "mirror",
    "mirror-plain",
    "mirror-small",
    "mirror-records",
    "transform",
    "archive",
    "archive-parquet",
    "archive-avro",
    "table",
    "backfill",
]
# The workloads with no peer, and their cases.
CASES = {"threads": ["1_thread", "2_threads"], "far-mirror": ["near", "far"], "far-archive": ["near", "far"]}
# A metric, its title and its unit.
Column = tuple[str, str, int]
MEMORY: Column = ("peak_rss_bytes", "Peak memory, MiB (less is better)", 2**20)
WORK: Column = ("records_per_cpu_second", "Thousand records per CPU second (more is better)", 1000)
RATE: Column = ("records_per_second", "Thousand records a second (more is better)", 1000)

# Each workload's bars, and each bar's figures.
Rows = dict[str, dict[str, dict[str, float]]]


def by_mover(results: Results) -> Rows:
    medians, rows = results.medians(), Rows()
    for workload in WORKLOADS:
        if bars := {mover: medians[workload, mover] for mover in MOVERS if (workload, mover) in medians}:
            rows[workload] = bars
    return rows


def by_case(results: Results) -> Rows:
    medians, rows = results.medians(), Rows()
    for workload, cases in CASES.items():
        if figures := medians.get((workload, OURS)):
            rows[workload] = {
                f"{OURS}, {case.replace('_', ' ')}": {
                    metric.removeprefix(f"{case}_"): value for metric, value in figures.items()
                }
                for case in cases
            }
    return rows


def height_inches(rows: Rows) -> float:
    return 0.6 + 0.27 * sum(map(len, rows.values())) + 0.15 * len(rows)


def draw_section(section: SubFigure, rows: Rows, columns: list[Column]) -> None:
    heights = [len(bars) for bars in rows.values()]
    grid = section.subplots(len(rows), len(columns), sharey="row", squeeze=False, height_ratios=heights)
    for panels, (workload, bars) in zip(grid, rows.items(), strict=True):
        colours = ["steelblue" if name.startswith(OURS) else "darkgray" for name in bars]
        for panel, (metric, _, unit) in zip(panels, columns, strict=True):
            # A loop that holds its input in memory reports none.
            values = [figures.get(metric, 0) / unit for figures in bars.values()]
            labels = [f"{value:,.0f}" if value else "" for value in values]
            panel.bar_label(panel.barh(list(bars), values, color=colours), labels, padding=3)
            panel.set_xlim(0, max(values) * 1.15 or 1)
            panel.set_xticks([])
            panel.spines[["top", "right", "bottom"]].set_visible(False)
        panels[0].invert_yaxis()
        panels[0].set_ylabel(workload, rotation=0, ha="right", va="center", weight="bold")
    for panel, (_, title, _) in zip(grid[0], columns, strict=True):
        panel.set_title(title, loc="left", fontsize="medium")
    section.align_ylabels()


def draw(results: Results, path: pathlib.Path) -> None:
    both = [(by_mover(results), [WORK, MEMORY]), (by_case(results), [RATE, MEMORY])]
    sections = [(rows, columns) for rows, columns in both if rows]
    if not sections:
        return
    heights = [height_inches(rows) for rows, _ in sections]
    figure = Figure(figsize=(10, sum(heights)), layout="constrained")
    places = figure.add_gridspec(len(sections), height_ratios=heights)
    for index, (rows, columns) in enumerate(sections):
        draw_section(figure.add_subfigure(places[index]), rows, columns)
    # The same figures give the same file.
    with matplotlib.rc_context({"svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None})
