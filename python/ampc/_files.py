"""Writes a file so that a reader sees either the old contents or all of the new."""

import contextlib
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from safetensors import SafetensorError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which then takes the place of `path`.

    A link stays a link, and a device or a pipe is simply written to.
    """
    is_special = path.exists() and not path.is_file()
    target = path if is_special else path.resolve()
    folder = Path(tempfile.gettempdir()) if is_special else target.parent
    temporary = folder / f".ampc-{secrets.token_hex(8)}.tmp"
    try:
        yield temporary
        with temporary.open("rb") as written:
            if is_special:
                with target.open("wb") as stream:
                    shutil.copyfileobj(written, stream)
            else:
                os.fsync(written.fileno())  # Some file systems only now say that they are full.
                temporary.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    except SafetensorError as error:
        if not (found := re.search(r"os error (\d+)", str(error))):
            raise
        raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
