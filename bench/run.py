"""A whole run: every chosen workload, reported as it finishes."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from bench import report, scaler
from bench.caches import point_inductor_at
from bench.machine import describe_machine, find_inductor_isa
from bench.measure import measure, warm_up_compilers
from bench.other_workloads import OTHER_WORKLOADS
from bench.probes import PROBES, Probe
from bench.results import Results, Row, ampc_failed
from bench.second_process import compile_again, second_process
from bench.settings import CONTENDERS, Settings
from bench.workloads import WORKLOADS, Workload


def run(
    names: Sequence[str],
    modes: Sequence[str],
    settings: Settings,
    caches: Path,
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

    try:
        save()  # Now, and not only after the measurements.
    except OSError as error:
        print(f"bench: cannot write {path}: {error.strerror}", file=sys.stderr)
        return 1
    for mode in modes if models else ():
        in_mode = dataclasses.replace(settings, mode=mode)
        results = tables[mode] = Results()
        show(*report.times_heading(in_mode))
        _use_own_cache(caches, "warm-up", in_mode)
        warm_up_compilers(in_mode)
        with second_process() as process:
            for name in models:
                if name in PROBES:
                    results.probes |= _probe(PROBES[name], in_mode, caches)
                else:
                    build = (WORKLOADS | OTHER_WORKLOADS)[name]
                    row = results.workloads[name] = _measure(name, build, in_mode, caches)
                    show(report.time_line(name, row))
                    if settings.second_process and "ampc" in row and row["ampc"].best:
                        compile_again(process, build, in_mode, row["ampc"])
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


def _use_own_cache(caches: Path, name: str, settings: Settings) -> bool:
    conditions = f"{settings.device}-{settings.isa}-{settings.dtype}-{settings.mode}"
    return point_inductor_at(caches / conditions / name)


def _measure(name: str, build: Callable[[], Workload], settings: Settings, caches: Path) -> Row:
    is_cold = _use_own_cache(caches, name, settings)
    row = measure(build(), settings)
    for contender, outcome in row.items():
        if CONTENDERS[contender].engine == "inductor" and not is_cold:
            outcome.compile_time = None
    return row


def _probe(probe: Probe, settings: Settings, caches: Path) -> dict[str, Row]:
    chosen = tuple(name for name in probe.contenders if name in settings.contenders)
    own = dataclasses.replace(settings, contenders=chosen)
    return {name: _measure(name, x, own, caches) for name, x in probe.models.items() if chosen}
