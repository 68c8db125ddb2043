"""A whole run: every chosen workload, reported as it finishes."""

import dataclasses
import functools
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import report, scaler
from bench.machine import describe_machine, find_inductor_isa
from bench.measure import measure, warm_up_compilers
from bench.probes import PROBES, Probe
from bench.results import Results, Row, ampc_failed
from bench.settings import Settings
from bench.workloads import WORKLOADS


def run(
    names: Sequence[str],
    modes: Sequence[str],
    settings: Settings,
    *,
    as_json: bool = False,
    path: Path | None = None,
) -> int:
    """Return the exit status. With `as_json` the tables go to stderr, and JSON to stdout.

    The JSON also goes to `path` after each workload, so that an interrupted run is not lost.
    """
    models = [name for name in names if name != "scaler"]
    inductor_isa = None
    needs_vectors = models and settings.uses("inductor") and settings.device == "cpu"
    if needs_vectors and not (inductor_isa := find_inductor_isa()):
        print(
            "bench: Inductor has no vector instruction set here, so its times would mean nothing."
            " Check ATEN_CPU_CAPABILITY, and that $CXX is recent enough for this CPU.",
            file=sys.stderr,
        )
        return 1

    show = functools.partial(print, sep="\n", file=sys.stderr if as_json else None, flush=True)
    machine = describe_machine(settings.device, inductor_isa)
    show(*report.heading(machine, settings))
    tables: dict[str, Results] = {}
    mixes: list[scaler.Unscaling] = []

    def save() -> None:
        if path:
            partial = path.with_name(f"{path.name}.partial")
            partial.write_text(report.as_json(tables, machine, settings, mixes))
            partial.replace(path)

    save()  # A bad path fails now, and not after the measurements.
    for mode in modes if models else ():
        in_mode = dataclasses.replace(settings, mode=mode)
        results = tables[mode] = Results()
        show(*report.times_heading(in_mode))
        warm_up_compilers(in_mode)
        for name in models:
            if name in PROBES:
                results.probes |= _probe(PROBES[name], in_mode)
            else:
                results.workloads[name] = measure(WORKLOADS[name](), in_mode)
                show(report.time_line(name, results.workloads[name]))
            save()
        show(*report.summary(results))
    if "scaler" in names:
        mixes = [scaler.measure_unscaling(size, settings.seconds) for size in scaler.LARGEST]
        show(*report.scaler_table(mixes).text())
        save()
    if as_json:
        print(report.as_json(tables, machine, settings, mixes))

    failures = [
        f"{name} ({mode})"
        for mode, results in tables.items()
        for name, row in (results.workloads | results.probes).items()
        if ampc_failed(row)
    ]
    if not all(mix.is_right for mix in mixes):
        failures.append("scaler")
    if failures:
        print(f"\nbench: ampc failed on {', '.join(failures)}", file=sys.stderr)
    return 1 if failures else 0


def _probe(probe: Probe, settings: Settings) -> dict[str, Row]:
    chosen = tuple(name for name in probe.contenders if name in settings.contenders)
    own = dataclasses.replace(settings, contenders=chosen)
    return {name: measure(model(), own) for name, model in probe.models.items() if chosen}
