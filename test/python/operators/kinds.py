"""Sorts the ops into those that ought to compile and those that are left to PyTorch."""

import re
from pathlib import Path

LISTED = "In an autocast list"
OTHER = "Other real-valued ops"
FACTORISATION = "Factorisations and solvers"
SPECIAL = "Special functions"
DATA_DEPENDENT = "Sizes that depend on data"
NOT_REAL = "Complex or sparse"
NOT_RUN = "No sample runs on a CPU"
KINDS = (LISTED, OTHER, FACTORISATION, SPECIAL, DATA_DEPENDENT, NOT_REAL, NOT_RUN)

# The share of each kind that must compile.
TARGETS = {LISTED: 1.0, OTHER: 0.8}

_BY_NAME = {
    FACTORISATION: r"""cholesky.* geqrf logdet lu lu_.* ormqr pca_lowrank pinverse qr svd.*
        triangular_solve norm\.nuc
        linalg\.(cholesky|cond|det|eig|householder|inv|ldl|lstsq|lu|matrix_rank|pinv|qr).*
        linalg\.(slogdet|solve|svd|tensorinv|tensorsolve).*""",
    SPECIAL: r"""special\..* digamma erfinv i0 igammac? lgamma mvlgamma.* polygamma.*
        signal\.windows\.kaiser""",
    DATA_DEPENDENT: r"""__getitem__ argwhere bincount masked_select nn\.functional\.one_hot nonzero
        repeat_interleave tensor_split unique.*""",
    NOT_REAL: r"fft\.i?[hr]?fft[2n]? i?stft sparse\..*",  # Some are complex only inside.
}

# The database's names for ops in a list, where they are not ATen's.
_ALSO_LISTED = r"""__rmatmul__ __rpow__ linalg\.(cross|norm).*
    nn\.functional\.(cross_entropy|grid_sample|max_unpool1d.*|upsample_.*)
    nn\.functional\.interpolate\.(?!area).* nn\.functional\.pad\.(reflect|replicate).*"""

_POLICY = Path(__file__).parents[3] / "lib/passes/policy.def"
_IN_A_LIST = set(re.findall(r"^POLICY\((\w+),", _POLICY.read_text(), re.M))


def _matches(patterns, name):
    return any(re.fullmatch(pattern, name) for pattern in patterns.split())


def kind(outcome):
    name = outcome.name
    if not outcome.calls and not outcome.faults:
        return NOT_RUN
    for found, patterns in _BY_NAME.items():
        if _matches(patterns, name):
            return found
    if not outcome.is_real:
        return NOT_REAL
    aten = name.removeprefix("nn.functional.").replace("linalg.", "linalg_").partition(".")[0]
    return LISTED if aten in _IN_A_LIST or _matches(_ALSO_LISTED, name) else OTHER


def compiles(outcome):
    """Whether no sample fell back, other than for the SVD that a spectral or nuclear norm is."""
    is_norm = re.fullmatch(r"norm|linalg\.(matrix_)?norm.*", outcome.name)
    fallbacks = [x for x in outcome.fallbacks if not (is_norm and "svd" in x)]
    return bool(outcome.calls) and not fallbacks and not outcome.faults
