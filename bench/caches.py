"""Where the compilers keep their code, which decides whether a compile is cold."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

KEPT = Path(__file__).resolve().parent.parent / "build/inductor"


@contextmanager
def empty_caches(*, keep_inductors: bool) -> Iterator[Path]:
    """Yields the folder for Inductor's caches. Enter it before PyTorch is imported."""
    with tempfile.TemporaryDirectory(prefix="ampc-bench-") as empty:
        os.environ["XDG_CACHE_HOME"] = empty
        folder = KEPT if keep_inductors else Path(empty, "inductor")
        point_inductor_at(folder / "start")
        yield folder


def point_inductor_at(folder: Path) -> bool:
    """Returns whether its next compile is cold."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    return not folder.exists()
