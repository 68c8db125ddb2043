"""`ampc.Report`. It mirrors include/ampc/analysis.h."""

import json
import os
from ctypes import byref, c_char_p
from pathlib import Path
from typing import Any

from ampc import _library
from ampc._files import replacing


class Report:
    """What an analysis found. `str(report)` is the text for a terminal."""

    def __init__(self, analysis: str, *args: object) -> None:
        """Calls the C function `analysis`, which returns a report through its last parameter."""
        self._report = _library.Handle(analysis, "ampc_report_free", *args)

    def __str__(self) -> str:
        return self._render("text").rstrip("\n")

    __repr__ = __str__  # For a prompt or a notebook.

    def json(self) -> Any:
        """The findings, as dicts and lists."""
        return json.loads(self._render("json"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the report in the format of the path's suffix: .json, .html, or else as text."""
        suffix = Path(path).suffix.lower()
        self._write({".json": "json", ".html": "html", ".htm": "html"}.get(suffix, "text"), path)

    def _write(self, form: str, path: str | os.PathLike[str]) -> None:
        text = self._render(form)
        if not Path(path).parent.is_dir():
            raise FileNotFoundError(f"ampc: there is no directory {Path(path).parent}")
        with replacing(Path(path)) as file:
            file.write_text(text, encoding="utf-8")

    def _render(self, form: str) -> str:
        text = c_char_p()
        _library.call("ampc_report_render", self._report.handle, form.encode(), byref(text))
        return (text.value or b"").decode()
