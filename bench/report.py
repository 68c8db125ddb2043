"""The benchmark's tables, and the same as JSON."""

import dataclasses
import heapq
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bench import figures
from bench.machine import Machine
from bench.results import Results, Row, floor, mean_speedup, rivals, speedup
from bench.scaler import GRADIENTS, SMALLEST, Unscaling
from bench.settings import CONTENDERS, Settings
from bench.table import Table, figure, text_line

FURTHEST = 4
JSON_VERSION = 1


def heading(machine: Machine, settings: Settings) -> Iterator[str]:
    yield str(machine)
    if settings.isa != "host":
        yield f"Every contender is restricted to {settings.isa.upper()}."
    if machine.inductor_isa:
        yield f"Inductor generates code for: {machine.inductor_isa}"


def times_heading(settings: Settings) -> Iterator[str]:
    yield ""
    if settings.trains:
        yield f"Training in {settings.dtype}: best time of forward, loss and backward, in ms"
    else:
        yield f"Inference in {settings.dtype}, with frozen weights: best time of a call, in ms"
    yield text_line("", (CONTENDERS[name].title for name in settings.contenders))


def time_line(workload: str, row: Row) -> str:
    return text_line(workload, map(figures.time_cell, row.values()))


def summary(results: Results) -> Iterator[str]:
    """Everything that follows the times."""
    rows, probes = results.workloads, results.probes
    tables = [figures.speedups(rows), *(x.make(rows) for x in figures.OF_WORKLOADS)]
    tables += [x.make(probes) for x in figures.OF_PROBES]
    lines = [line for table in tables if table for line in table.text()]
    marked = [*lines, *(time_line(name, row) for name, row in rows.items())]
    yield from (f"  {mark} {meaning}" for mark, meaning in figures.legend(marked).items())
    yield from lines
    yield from _furthest_kernels(rows)
    yield from _problems(rows | probes)


def scaler_table(mixes: Sequence[Unscaling]) -> Table:
    title = f"unscale_ on {GRADIENTS:,} float32 gradients, by their sizes: best time, in ms"
    table = Table(title, ("MB", "PyTorch", "ampc", "speed-up", "of copy's speed"))
    for mix in mixes:
        own = f"{mix.ampc * 1e3:.2f}" if mix.is_right else "WRONG"
        cells = f"{mix.bytes / 1e6:.0f}", f"{mix.pytorch * 1e3:.2f}", own, figure(mix.speedup)
        table.rows[f"{SMALLEST} to {mix.largest:,}"] = *cells, f"{mix.share_of_copy:.0%}"
    return table


def bandwidth_table(workload: str, kernels: Sequence[Any], copy_bandwidth: float) -> Iterator[str]:
    """`kernels` are as `ampc bench --json` lists them."""
    yield f"\nKernels of {workload}, where a copy moves {copy_bandwidth / 1e9:.0f} GB/s"
    yield text_line("", ("µs", "MB", "of copy's speed"))
    for kernel in kernels:
        seconds, moved = kernel["ms"] / 1e3, kernel["bytes"]
        share = f"{moved / seconds / copy_bandwidth:.0%}" if seconds else "-"
        cells = f"{seconds * 1e6:.1f}", f"{moved / 1e6:.2f}", share
        yield f"{text_line(kernel['name'], cells)}  {kernel['origin']}"


def as_json(
    tables: Mapping[str, Results],
    machine: Machine,
    settings: Settings,
    mixes: Sequence[Unscaling] = (),
) -> str:
    """`tables` has the rows of each mode."""
    document = {
        "version": JSON_VERSION,
        "machine": dataclasses.asdict(machine),
        "settings": {k: x for k, x in dataclasses.asdict(settings).items() if k != "mode"},
        **{mode: _table_as_json(results, settings) for mode, results in tables.items()},
        "scaler": [
            {**dataclasses.asdict(mix), "speedup": mix.speedup, "share_of_copy": mix.share_of_copy}
            for mix in mixes
        ],
    }
    return json.dumps(document, indent=2)


def _row_as_json(row: Row) -> dict[str, Any]:
    return {"contenders": {name: dataclasses.asdict(outcome) for name, outcome in row.items()}}


def _table_as_json(results: Results, settings: Settings) -> dict[str, Any]:
    rows, against = results.workloads, rivals(settings.contenders)
    return {
        "workloads": {
            workload: {
                **_row_as_json(row),
                "speedup": {name: speedup(row, peers) for name, peers in against.items()},
            }
            for workload, row in rows.items()
        },
        "probes": {name: _row_as_json(row) for name, row in results.probes.items()},
        "mean_speedup": {
            name: dict(zip(("ratio", "workloads"), mean_speedup(rows, peers), strict=True))
            for name, peers in against.items()
        },
    }


def _furthest_kernels(rows: Mapping[str, Row]) -> Iterator[str]:
    rated = figures.rated_kernels(rows)
    if rated:
        yield "\nThe kernels furthest from their floors: ms taken, floor, its limit, launches"
    for workload, kernels in rated.items():
        yield workload
        for kernel in heapq.nlargest(FURTHEST, kernels, key=lambda x: x["seconds"] - floor(x)):
            limit = "matmul" if kernel["flop_seconds"] > kernel["copy_seconds"] else "bytes"
            times = f"{kernel['seconds'] * 1e3:9.3f}{floor(kernel) * 1e3:9.3f}"
            yield f"{times}  {limit:6}{kernel['launches']:5}  {kernel['origin']}"


def _problems(rows: Mapping[str, Row]) -> Iterator[str]:
    for workload, row in rows.items():
        for name, outcome in row.items():
            who = f"\n{workload}, {CONTENDERS[name].title}"
            if outcome.raised:
                # A peer's reason is a footnote; ampc's is something to fix.
                is_ours = CONTENDERS[name].engine == "ampc"
                reason = outcome.raised if is_ours else outcome.raised.splitlines()[0]
                yield f"{who} raised {reason}"
            elif outcome.fault:
                yield f"{who}: {outcome.fault}"
