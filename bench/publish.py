"""Turns saved runs of one machine into Markdown tables and a chart.

Times of different runs cannot be compared, so each line of a table comes from one run: of those
that have the most of its figures, the last.
"""

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from bench import figures
from bench.chart import draw_speedups
from bench.figures import OF_PROBES, OF_WORKLOADS, TIMES, Figure
from bench.machine import Machine
from bench.report import JSON_VERSION, scaler_table
from bench.results import Outcome, Row
from bench.scaler import Unscaling
from bench.settings import CONTENDERS, MODES
from bench.table import Table, figure
from bench.workloads import WORKLOADS

Candidates = dict[str, list[Row]]  # Each run's row, by the model's name.
Tables = Mapping[str, Table]  # By the meaning of their figure.


def _no_candidates() -> Candidates:
    return defaultdict(list)


def _tables(candidates: Candidates, wanted: Sequence[Figure]) -> dict[str, Table]:
    made = {x.meaning: x.make(_fullest(candidates, x)) for x in wanted}
    return {meaning: table for meaning, table in made.items() if table}


def _fullest(candidates: Candidates, wanted: Figure) -> dict[str, Row]:
    def fullness(row: Row) -> int:
        return sum(bool(getattr(row[name], wanted.field)) for name in wanted.contenders)

    return {name: max(reversed(rows), key=fullness) for name, rows in candidates.items()}


@dataclass
class Section:
    workloads: Candidates = field(default_factory=_no_candidates)
    probes: Candidates = field(default_factory=_no_candidates)
    others: Candidates = field(default_factory=_no_candidates)  # They count in no headline.

    def tables(self) -> Tables:
        return _tables(self.workloads, (TIMES, *OF_WORKLOADS)) | _tables(self.probes, OF_PROBES)


@dataclass
class Runs:
    machine: str = ""
    sections: dict[str, Section] = field(default_factory=lambda: defaultdict(Section))
    scaler: list[Unscaling] = field(default_factory=list)

    def add(self, run: dict[str, Any]) -> None:
        if run["version"] != JSON_VERSION:
            raise ValueError(f"it has version {run['version']}, not {JSON_VERSION}")
        machine = str(Machine(**run["machine"]))
        if self.machine not in ("", machine):
            raise ValueError(f"it is from {machine}, and the runs before it from {self.machine}")
        self.machine = machine
        dtype, isa = run["settings"]["dtype"], run["settings"]["isa"]
        conditions = dtype if isa == "host" else f"{dtype}, {isa.upper()} only"
        for mode in filter(run.__contains__, MODES):
            section = self.sections[f"{mode.capitalize()} in {conditions}"]
            for name, saved in run[mode]["workloads"].items():
                (section.workloads if name in WORKLOADS else section.others)[name] += [_row(saved)]
            for name, saved in run[mode]["probes"].items():
                section.probes[name] += [_row(saved)]
        mixes = [Unscaling(*(x[y.name] for y in fields(Unscaling))) for x in run["scaler"]]
        self.scaler = mixes or self.scaler


def _row(saved: dict[str, Any]) -> Row:
    return {name: Outcome(**saved["contenders"].get(name, {})) for name in CONTENDERS}


def _headline(table: Table | None, judged_on: Sequence[str] | None) -> str:
    if not table:
        return ""
    names = [name for name in table.rows if judged_on is None or name in judged_on]
    scores = [table.scores[name] for name in names if name in table.scores]
    if not scores:
        return ""
    spread = f" ({figure(min(scores))} to {figure(max(scores))})" if len(scores) > 1 else ""
    # A workload on which ampc failed must not drop out unseen.
    missing = [f"`{name}`" for name in names if name in WORKLOADS and name not in table.scores]
    without = f", without {', '.join(missing)}" if missing else ""
    return figure(statistics.geometric_mean(scores)) + spread + without


def _headlines(sections: Mapping[str, Tables]) -> Table:
    table = Table("Geometric means over the workloads, with their ranges", list(sections))
    for x in (TIMES, *OF_WORKLOADS, *OF_PROBES):
        cells = [_headline(tables.get(x.meaning), x.judged_on) for tables in sections.values()]
        if any(cells):
            table.totals[x.meaning] = cells
    return table


def _section(title: str, tables: Tables) -> Iterator[str]:
    lines = [line for table in tables.values() for line in table.markdown()]
    if lines:
        yield from (f"\n## {title}", *lines)
    if legend := figures.legend(lines):
        yield ""
        yield from (f"- {mark} {meaning}" for mark, meaning in legend.items())


def _markdown(runs: Runs) -> Iterator[str]:
    yield f"Measured on {runs.machine}."
    sections = {title: x.tables() for title, x in runs.sections.items()}
    if sections:
        yield from _headlines(sections).markdown()
    for title, section in runs.sections.items():
        yield from _section(title, sections[title])
        yield from _section(f"{title}, other models", _tables(section.others, [TIMES]))
    if runs.scaler:
        yield from _section("The scaler", {"": scaler_table(runs.scaler)})


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev bench publish", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="FILE", help="of ./dev bench --save")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the speed-ups there")
    arguments = parser.parse_args(words)

    runs = Runs()
    for path in arguments.runs:
        try:
            runs.add(json.loads(path.read_text()))
        except (OSError, ValueError) as error:
            parser.exit(1, f"bench: cannot use {path}: {error}\n")
        except (KeyError, TypeError, AttributeError) as error:
            parser.exit(1, f"bench: {path} is not a saved run: {error!r}\n")
    print(*_markdown(runs), sep="\n")
    if arguments.chart:
        times = {title: x.tables().get(TIMES.meaning) for title, x in runs.sections.items()}
        panels = {title: table.scores for title, table in times.items() if table and table.scores}
        if not panels:
            parser.exit(1, "bench: no run has both ampc and a peer, so there is nothing to draw\n")
        try:
            arguments.chart.write_text(draw_speedups(panels, runs.machine))
        except OSError as error:
            parser.exit(1, f"bench: cannot write {arguments.chart}: {error.strerror}\n")
    return 0
