"""Warns, once, of a release of PyTorch that the tests have not been run with."""

import warnings

import torch

TESTED = "2.11", "2.13", "2.16"

if ".".join(torch.__version__.split(".")[:2]) not in TESTED:
    warnings.warn(
        f"ampc: PyTorch {torch.__version__} is untested, and ampc uses its private interfaces; "
        f"the tested releases are {', '.join(TESTED)}",
        stacklevel=1,
    )
