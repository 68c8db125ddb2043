"""The command line of ./dev ops."""

import argparse
import dataclasses
import fnmatch
import gc
import json
import logging
import os
import random
import sys
from pathlib import Path

import torch

from operators import check, report, samples, workers

_CPU_SECONDS = 120


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def _parser():
    parser = argparse.ArgumentParser(
        prog="./dev ops", description="Check ampc on PyTorch's operator database."
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="ops or globs, such as 'linalg.*' (default: all)")
    add("--samples", type=_positive, default=5, metavar="N", help="calls of each op (default: 5)")
    add("--dtype", choices=["bf16", "f16"], default="bf16", help="that of the autocast region")
    add("--dynamic", action="store_true", help="compile for symbolic sizes")
    add("--seed", type=int, default=0, help="chooses the samples and their values")
    add("--pick", type=_positive, metavar="N", help="only N of the ops, chosen by the seed")
    add("--jobs", type=_positive, default=len(os.sched_getaffinity(0)), metavar="N")
    add("--log", type=Path, default=Path(__file__).parents[3] / "build/operators.jsonl")
    add("--resume", action="store_true", help="skip the ops that the log has as right")
    add("--write-docs", action="store_true", help="put the results in docs/operators.md")
    return parser


def _select(parser, options):
    names = []
    for pattern in options.names or ["*"]:
        matches = fnmatch.filter(samples.OPS, pattern)
        names += matches or parser.error(f"no op in the database matches '{pattern}'")
    names = list(dict.fromkeys(names))
    if options.pick:
        names = random.Random(options.seed).sample(names, min(options.pick, len(names)))
    return names


def _logged(log, settings):
    """The last outcome of each op under these settings. A killed run may have left half a line."""
    lines = log.read_text().splitlines() if log.exists() else []
    outcomes = (check.Outcome(**json.loads(x)) for x in lines if x.endswith("}"))
    return {x.name: x for x in outcomes if x.settings == settings}


def _check_all(names, settings, options):
    os.environ["AMPC_CACHE_MB"] = "0"  # The user's cache must neither serve these nor fill up.
    torch.set_num_threads(1)  # A pool of threads would not survive the fork.
    logging.disable(logging.CRITICAL)  # PyTorch logs the errors that it raises.
    gc.freeze()
    gc.set_threshold(100_000)
    options.log.parent.mkdir(parents=True, exist_ok=True)
    for name, result in workers.run(
        lambda name: check.check(name, settings), names, jobs=options.jobs, cpu_seconds=_CPU_SECONDS
    ):
        is_lost = isinstance(result, workers.Died)
        outcome = check.Outcome(name, settings, faults=[result.cause]) if is_lost else result
        with options.log.open("a") as log:
            print(json.dumps(dataclasses.asdict(outcome)), file=log)
        for line in (*(f"WRONG: {x}" for x in outcome.faults), *outcome.fallbacks):
            print(f"{name}: {line}", flush=True)
        yield name, outcome


def main():
    parser = _parser()
    options = parser.parse_args()
    names = _select(parser, options)
    is_whole = len(names) == len(samples.OPS)
    if options.write_docs and not is_whole:
        parser.error("--write-docs needs every op")
    settings = {
        "samples": options.samples,
        "dtype": {"bf16": "bfloat16", "f16": "float16"}[options.dtype],
        "dynamic": options.dynamic,
        "seed": options.seed,
        "torch": torch.__version__,
    }
    done = _logged(options.log, settings) if options.resume else {}
    done.update(
        _check_all([x for x in names if x not in done or done[x].faults], settings, options)
    )

    outcomes = [done[name] for name in names]
    missed = report.missed_targets(outcomes) if is_whole else []
    print(report.counts(outcomes), *missed, sep="\n")
    if options.write_docs:
        command = f"./dev ops --samples {options.samples} --dtype {options.dtype}"
        command += f" --seed {options.seed}{' --dynamic' * options.dynamic} --write-docs"
        report.write_page(outcomes, command)
    return 1 if missed or any(x.faults for x in outcomes) else 0


if __name__ == "__main__":
    sys.exit(main())
