"""Turns saved runs into the Markdown tables and the chart of docs/performance.md.

Times of different runs cannot be compared, so each line of a table comes from one run: of those
that have the most of its figures, the last.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from bench import figures
from bench.chart import draw_speedups
from bench.machine import Machine
from bench.report import JSON_VERSION, scaler_table
from bench.results import Outcome, Row, rivals, speedup
from bench.scaler import Unscaling
from bench.settings import CONTENDERS, MODES

Candidates = dict[str, list[Row]]  # Each run's row, by the model's name.

TIMES = figures.Figure(figures.times, "best", [x for x in CONTENDERS if x != "ampc-dynamic"])


@dataclass
class Section:
    workloads: Candidates = field(default_factory=lambda: defaultdict(list))
    probes: Candidates = field(default_factory=lambda: defaultdict(list))


@dataclass
class Runs:
    machines: list[Machine] = field(default_factory=list)
    sections: dict[str, Section] = field(default_factory=lambda: defaultdict(Section))
    scaler: list[Unscaling] = field(default_factory=list)

    def add(self, run: dict[str, Any]) -> None:
        if run["version"] != JSON_VERSION:
            raise ValueError(f"it has version {run['version']}, not {JSON_VERSION}")
        self.machines.append(Machine(**run["machine"]))
        dtype, isa = run["settings"]["dtype"], run["settings"]["isa"]
        conditions = dtype if isa == "host" else f"{dtype}, {isa.upper()} only"
        for mode in filter(run.__contains__, MODES):
            section = self.sections[f"{mode.capitalize()} in {conditions}"]
            for kind, candidates in vars(section).items():
                for model, saved in run[mode][kind].items():
                    row = {x: Outcome(**saved["contenders"].get(x, {})) for x in CONTENDERS}
                    candidates[model].append(row)
        mixes = [Unscaling(*(x[y.name] for y in fields(Unscaling))) for x in run["scaler"]]
        self.scaler = mixes or self.scaler


def _fullest(candidates: Candidates, figure: figures.Figure) -> dict[str, Row]:
    def fullness(row: Row) -> int:
        return sum(bool(getattr(row[name], figure.field)) for name in figure.contenders)

    return {name: max(reversed(rows), key=fullness) for name, rows in candidates.items()}


def _markdown(runs: Runs) -> Iterator[str]:
    yield from dict.fromkeys(map(str, runs.machines))
    for title, section in runs.sections.items():
        yield f"\n## {title}"
        tables = [x.make(_fullest(section.workloads, x)) for x in (TIMES, *figures.OF_WORKLOADS)]
        tables += [x.make(_fullest(section.probes, x)) for x in figures.OF_PROBES]
        lines = [line for table in tables if table for line in table.markdown()]
        yield from lines
        if legend := figures.legend(lines):
            yield ""
            yield from (f"- {mark} {meaning}" for mark, meaning in legend.items())
    if runs.scaler:
        yield "\n## The scaler"
        yield from scaler_table(runs.scaler).markdown()


def _speedups(section: Section) -> dict[str, float]:
    peers = rivals(TIMES.contenders)["fastest"]
    found = {name: speedup(row, peers) for name, row in _fullest(section.workloads, TIMES).items()}
    return {name: x for name, x in found.items() if x is not None}


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench publish", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="FILE", help="of ./dev bench --save")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the speed-ups there")
    arguments = parser.parse_args(words)

    runs = Runs()
    for path in arguments.runs:
        try:
            runs.add(json.loads(path.read_text()))
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.exit(1, f"bench: cannot read {path} as a saved run: {error!r}\n")
    print(*_markdown(runs), sep="\n")
    if arguments.chart:
        panels = {title: found for title, x in runs.sections.items() if (found := _speedups(x))}
        if not panels:
            parser.exit(1, "bench: no run has both ampc and a peer, so there is nothing to draw\n")
        arguments.chart.write_text(draw_speedups(panels))
    return 0
