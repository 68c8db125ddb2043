"""The tables that follow from the rows of one mode. Each leaves out what was not measured."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from bench.results import Kernel, Outcome, Row, floor, mean_speedup, rivals, speedup
from bench.settings import CONTENDERS
from bench.table import Table, figure, ratio

Rows = Mapping[str, Row]

MS, MICROSECOND, MIB = 1e-3, 1e-6, 2**20
NONE = Outcome()
INDUCTOR = ("inductor-autocast", "inductor-f32")
MEMORY_BOUND = ("bias_gelu_norm", "swiglu_norm", "vocab_cross_entropy")
TRANSFORMERS = ("minilm", "gpt2", "llama", "vit")
MARKS = {
    "1": "far behind the fastest peer, so timed once",
    "!": "failed the accuracy check; float32 only turns autocast off, so bf16 inputs stay bf16",
    "f": "Inductor in float32, as it did not run under autocast",
}


def marks(outcome: Outcome) -> str:
    return "1" * (outcome.samples == 1) + "!" * bool(outcome.fault)


def time_cell(outcome: Outcome) -> str:
    marked = "".join(f"({mark}) " for mark in marks(outcome))
    if outcome.best is None:
        return marked + ("raised" if outcome.raised else "WRONG" if outcome.fault else "-")
    return marked + figure(outcome.best, MS)


def _having(rows: Rows, field: str) -> list[str]:
    """The contenders with this figure for some workload."""
    found = {name for row in rows.values() for name, x in row.items() if getattr(x, field)}
    return [name for name in CONTENDERS if name in found]


def _titles(names: Iterable[str]) -> list[str]:
    return [CONTENDERS[name].title for name in names]


def legend(lines: Sequence[str]) -> dict[str, str]:
    """The marks that occur in these lines, with their meanings."""
    return {f"({x})": text for x, text in MARKS.items() if any(f"({x}) " in y for y in lines)}


def _mean_cell(rows: Rows, peers: Sequence[str]) -> str:
    mean, count = mean_speedup(rows, peers)
    return ("" if count == len(rows) else f"(of {count}) ") + figure(mean)


def times(rows: Rows) -> Table | None:
    names = [name for name in _having(rows, "best") if not CONTENDERS[name].dynamic]
    peers = rivals(names).get("fastest", [])
    table = Table("Best time, in ms", [*_titles(names), "speed-up over the fastest"])
    for workload, row in rows.items():
        gain = speedup(row, peers) if peers else None
        table.add(workload, (time_cell(row[name]) for name in names), gain)
    if peers:
        means = [_mean_cell(rows, [name]) for name in peers]
        table.totals["ampc's speed-up, geometric mean"] = [*means, "", _mean_cell(rows, peers)]
    return table if names else None


def speedups(rows: Rows) -> Table | None:
    against = rivals(_having(rows, "best"))
    if not against:
        return None
    columns = [CONTENDERS[name].title if name in CONTENDERS else "the fastest" for name in against]
    cells = {
        name: [figure(speedup(row, x)) for x in against.values()] for name, row in rows.items()
    }
    totals = [_mean_cell(rows, peers) for peers in against.values()]
    return Table("ampc's speed-up over", columns, dict(cells), {"geometric mean": totals})


def rated_kernels(rows: Rows) -> dict[str, list[Kernel]]:
    return {name: x for name, row in rows.items() if (x := row.get("ampc", NONE).kernels)}


def floors(rows: Rows) -> Table | None:
    rated = rated_kernels(rows)
    if not rated:
        return None
    title = "ampc's floor, in ms: for each kernel, its matmuls at the peak or its bytes as a copy"
    columns = "peak, GFLOP/s", "matmuls", "bytes", "floor", "kernels", "over the floor"
    table = Table(title, columns)
    for workload, kernels in rated.items():
        least, taken = sum(map(floor, kernels)), sum(x["seconds"] for x in kernels)
        matmuls = sum(x["flop_seconds"] for x in kernels)
        copies = sum(x["copy_seconds"] for x in kernels)
        peak = figure(ratio(sum(x["flops"] for x in kernels), matmuls), 1e9, 0)
        cells = [figure(x, MS) for x in (matmuls, copies, least, taken)]
        table.add(workload, [peak, *cells], ratio(taken, least))
    return table


def bandwidth(rows: Rows) -> Table | None:
    title = "Memory-bound kernels against a plain copy of as many bytes"
    table = Table(title, ("MB", "copy, ms", "ampc, ms", "of copy's speed"))
    for workload, kernels in rated_kernels(rows).items():
        if workload in MEMORY_BOUND:
            copy = sum(x["copy_seconds"] for x in kernels)
            taken = sum(x["seconds"] for x in kernels)
            moved = figure(sum(x["bytes"] for x in kernels), 1e6, 0)
            table.add(workload, (moved, figure(copy, MS), figure(taken, MS)), ratio(copy, taken))
    return table if table.rows else None


@dataclass(frozen=True)
class Comparison:
    """A figure of ampc's beside another contender's, and the first over the second."""

    title: str
    field: str
    unit: float
    sides: Mapping[str, Sequence[str]]  # By heading: the first of these that has the figure.
    digits: int = 2

    def __call__(self, rows: Rows) -> Table | None:
        table = Table(self.title, (*self.sides, "ratio"))
        for workload, row in rows.items():
            found = [self._find(row, names) for names in self.sides.values()]
            if any(x is not None for _, x in found):
                cells = [mark + figure(x, self.unit, self.digits) for mark, x in found]
                table.add(workload, cells, ratio(found[0][1], found[1][1]))
        if len(table.scores) > 1:
            mean = statistics.geometric_mean(table.scores.values())
            table.totals["geometric mean"] = "", "", figure(mean)
        return table if table.rows else None

    def _find(self, row: Row, names: Sequence[str]) -> tuple[str, float | None]:
        for name in names:
            if name in row and (value := getattr(row[name], self.field)) is not None:
                return "" if name == names[0] else "(f) ", value
        return "", None


def dynamic_sizes(rows: Rows) -> Table | None:
    title = "ampc's best time with dynamic=True and with static sizes, in ms"
    compare = Comparison(title, "best", MS, {"dynamic": ["ampc-dynamic"], "static": ["ampc"]})
    return compare({name: x for name, x in rows.items() if x.get("ampc-dynamic", NONE) != NONE})


peak_memory = Comparison(
    "Peak memory of a step, beyond the weights and inputs, in MiB",
    "peak_bytes",
    MIB,
    {"ampc": ["ampc"], "Inductor autocast": INDUCTOR},
    digits=1,
)
saved_activations = Comparison(
    "What the forward saves for the backward, copies of weights included, in MiB",
    "saved_bytes",
    MIB,
    {"ampc": ["ampc"], "eager float32": ["eager-f32"]},
    digits=1,
)
compile_times = Comparison(
    "Cold compile after Dynamo's capture, in s",
    "compile_time",
    1,
    {"Inductor autocast": INDUCTOR, "ampc": ["ampc"]},
)


def second_compile_times(rows: Rows) -> Table | None:
    title = "ampc's compile after Dynamo's capture, in s"
    table = Table(title, ("cold", "second process", "ratio"))
    for workload, row in rows.items():
        own = row.get("ampc", NONE)
        if own.second_compile_time is not None:
            both = own.compile_time, own.second_compile_time
            table.add(workload, map(figure, both), ratio(*both))
    return table if table.rows else None


def call_overhead(probes: Rows) -> Table | None:
    title = "Best time on a graph of one op, with the entry to autocast, in µs"
    sides = {"ampc": ["ampc"], "Inductor autocast": INDUCTOR}
    compare = Comparison(title, "best", MICROSECOND, sides, digits=1)
    return compare({name: row for name, row in probes.items() if name == "one_op"})


def depth(probes: Rows) -> Table | None:
    found = {name: row["ampc"].compile_time for name, row in probes.items() if "_layers" in name}
    first = next(iter(found.values()), None)
    table = Table("ampc's cold compile of a small transformer", ("s", "over the first"))
    for name, seconds in found.items():
        table.add(name, [figure(seconds)], ratio(seconds, first) if table.rows else None)
    return table if found else None


@dataclass(frozen=True)
class Figure:
    """A table, which figure of which contenders it needs, and what its last column says."""

    make: Callable[[Rows], Table | None]
    field: str
    contenders: Sequence[str]
    meaning: str
    judged_on: Sequence[str] | None = None  # If not on every workload.


TIMES = Figure(
    times,
    "best",
    [name for name, each in CONTENDERS.items() if not each.dynamic],
    "Speed-up over the fastest peer",
)
OF_WORKLOADS = (
    Figure(dynamic_sizes, "best", ("ampc", "ampc-dynamic"), "Time with dynamic sizes, over static"),
    Figure(floors, "kernels", ("ampc",), "Time of the kernels, over their floor"),
    Figure(bandwidth, "kernels", ("ampc",), "Speed of memory-bound kernels, over a copy's"),
    Figure(peak_memory, "peak_bytes", ("ampc", *INDUCTOR), "Peak memory, over Inductor's"),
    Figure(
        saved_activations,
        "saved_bytes",
        ("ampc", "eager-f32"),
        "What the transformers save for the backward, over eager float32's",
        judged_on=TRANSFORMERS,
    ),
    Figure(
        compile_times, "compile_time", ("ampc", *INDUCTOR), "Cold compile, speed-up over Inductor"
    ),
    Figure(
        second_compile_times,
        "second_compile_time",
        ("ampc",),
        "Compile in a second process, speed-up over a cold one",
    ),
)
OF_PROBES = (
    Figure(call_overhead, "best", ("ampc", *INDUCTOR), "Time of a one-op call, over Inductor's"),
    Figure(depth, "compile_time", ("ampc",), "Compile time of ten times the layers"),
)
