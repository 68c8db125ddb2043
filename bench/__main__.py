"""The command line. It sets the variables that PyTorch reads on import, and then imports it."""

import argparse
import os
import sys
from pathlib import Path

from bench.caches import empty_caches
from bench.isa import ISAS, restrict_pytorch
from bench.settings import CONTENDERS, MODES, Settings


def _contenders(text: str) -> tuple[str, ...]:
    chosen = set()
    for word in text.split(","):
        matches = {name for name, each in CONTENDERS.items() if word == each.engine}
        matches = {word} if word in CONTENDERS else matches
        if not matches:
            raise argparse.ArgumentTypeError(f"'{word}' is not one of {', '.join(CONTENDERS)}")
        chosen |= matches
    return tuple(name for name in CONTENDERS if name in chosen)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Check and time ampc, eager PyTorch and Inductor, interleaved in one run. "
        "The exit status is 1 if ampc raises or is wrong. OMP_NUM_THREADS sets everyone's threads.",
        epilog="./dev bench publish turns saved runs into Markdown tables and a chart.",
    )
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help="of bench/workloads.py, or overhead, layers or scaler (default: all of these); "
        "or of bench/other_workloads.py",
    )
    add("--mode", choices=MODES, help="time only this (default: both)")
    add("--device", choices=["cpu", "cuda"], default=Settings.device)
    add("--dtype", choices=["bf16", "f16"], default=Settings.dtype, help="autocast's type")
    add("--isa", choices=ISAS, default=Settings.isa, help="restrict every contender to this set")
    add(
        "--only",
        type=_contenders,
        default=Settings.contenders,
        metavar="A,B",
        help=f"contenders: {', '.join(CONTENDERS)}; eager and inductor stand for both of theirs",
    )
    add(
        "--seconds",
        type=float,
        default=Settings.seconds,
        help="timing for each contender and workload (default: %(default)s)",
    )
    add(
        "--keep-cache",
        action="store_true",
        help="keep Inductor's code for later such runs, which then leave out its compile time",
    )
    add(
        "--second-process",
        action="store_true",
        help="also time ampc's compile of each workload in another process",
    )
    add("--save", type=Path, metavar="FILE", help="a new file of JSON for ./dev bench publish")
    add("--json", action="store_true", help="print JSON, and the tables on stderr")
    return parser


def main() -> int:
    if sys.argv[1:2] == ["publish"]:
        from bench import publish

        return publish.main(sys.argv[2:])
    parser = _parser()
    arguments = parser.parse_intermixed_args()
    settings = Settings(
        contenders=arguments.only,
        device=arguments.device,
        dtype=arguments.dtype,
        isa=arguments.isa,
        seconds=arguments.seconds,
        second_process=arguments.second_process,
    )
    if arguments.save and arguments.save.exists():
        parser.error(f"{arguments.save} exists; publish takes several files, so name another")
    restrict_pytorch(settings.isa)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or each measure of memory prints two lines.
    with empty_caches(keep_inductors=arguments.keep_cache) as caches:
        from bench.other_workloads import OTHER_WORKLOADS
        from bench.probes import PROBES
        from bench.run import run
        from bench.workloads import WORKLOADS

        usual = [*WORKLOADS, *PROBES, "scaler"]
        known = [*usual, *OTHER_WORKLOADS]
        for name in arguments.names:
            if name not in known:
                parser.error(f"no workload '{name}'; there are {', '.join(known)}")
        modes = [arguments.mode] if arguments.mode else MODES
        names = list(dict.fromkeys(arguments.names or usual))
        return run(names, modes, settings, caches, as_json=arguments.json, path=arguments.save)


if __name__ == "__main__":
    sys.exit(main())
