"""ampc, a compiler for automatic mixed precision: `torch.compile(model, backend="ampc")`."""

from ampc import _release  # noqa: F401  # isort: skip  # It warns before another import can fail.
from ampc import _fake_kernels, _torch
from ampc._diagnose import Diagnosis, diagnose
from ampc._errors import Error, FallbackWarning, ScalerWarning
from ampc._explain import explain
from ampc._export import export
from ampc._load import load
from ampc._recorder import Recorder, Step
from ampc._report import Report
from ampc._scaler import GradScaler
from ampc._tune import Tuning, tune

__all__ = [
    "Diagnosis",
    "Error",
    "FallbackWarning",
    "GradScaler",
    "Recorder",
    "Report",
    "ScalerWarning",
    "Step",
    "Tuning",
    "diagnose",
    "explain",
    "export",
    "load",
    "tune",
]

_torch.allow_recurrent_layers()
_torch.break_graphs_at_lost_mark_dirty()
_torch.keep_fake_casts_out_of_cache()
_fake_kernels.register()
