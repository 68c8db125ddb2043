"""Checks tiny models of many architectures, in inference and training, against eager PyTorch."""

import argparse
import sys
import traceback

import torch
import transformers

from zoo import hugging_face, trial, vision, written  # noqa: F401  # They fill the catalogue.
from zoo.catalogue import ARCHITECTURES

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16}


def examine(name, dtype):
    """The outcomes of inference and of training."""
    outcomes = {}
    for mode in ("inference", "training"):
        try:
            model, batches = trial.prepare(ARCHITECTURES[name])
            outcomes[mode] = trial.check(model, batches, dtype, trains=mode == "training")
        except Exception:
            outcomes[mode] = trial.Outcome(faults=[traceback.format_exc(limit=-4)])
    return outcomes


def show(name, outcomes):
    verdict = "WRONG" if any(x.faults for x in outcomes.values()) else "right"
    print(f"{verdict} {name} ({ARCHITECTURES[name].family})")
    for mode, outcome in outcomes.items():
        for kind, texts in vars(outcome).items():
            for text in texts:
                print(f"      {mode} {kind.removesuffix('s').replace('_', ' ')}: {text}")
    sys.stdout.flush()


def main():
    parser = argparse.ArgumentParser(prog="./dev zoo", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ARCHITECTURES))
    parser.add_argument("--dtype", choices=DTYPES, default="bf16", help="autocast's type")
    request = parser.parse_args()
    if unknown := [x for x in request.names if x not in ARCHITECTURES]:
        parser.error(f"there is no architecture {unknown[0]!r}; --help lists them")
    transformers.logging.set_verbosity_error()

    examined = []
    for name in request.names or ARCHITECTURES:
        outcomes = examine(name, DTYPES[request.dtype])
        show(name, outcomes)
        examined.append(list(outcomes.values()))
    right = [x for x in examined if not any(y.faults for y in x)]
    compiled = [x for x in right if not any(y.fallbacks for y in x)]
    whole = [x for x in compiled if not any(y.graph_breaks for y in x)]
    print(
        f"{len(right)} of {len(examined)} are right; {len(compiled)} of those have no fallback, "
        f"and {len(whole)} no graph break either"
    )
    return int(len(right) < len(examined))


if __name__ == "__main__":
    sys.exit(main())
