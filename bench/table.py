"""A table of figures, for a terminal or as Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

NAME_WIDTH = 22
CELL_WIDTH = 19


def text_line(name: str, cells: Iterable[str]) -> str:
    return name.ljust(NAME_WIDTH) + "".join(cell.rjust(CELL_WIDTH) for cell in cells)


def figure(value: float | None, unit: float = 1.0, digits: int = 2) -> str:
    return "-" if value is None else f"{value / unit:.{digits}f}"


def ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


@dataclass
class Table:
    title: str
    columns: Sequence[str]
    rows: dict[str, Sequence[str]] = field(default_factory=dict)  # By workload, or the like.
    totals: dict[str, Sequence[str]] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)  # The last column, as numbers.

    def add(self, name: str, cells: Iterable[str], score: float | None) -> None:
        self.rows[name] = [*cells, figure(score)]
        if score:
            self.scores[name] = score

    def text(self) -> Iterator[str]:
        yield f"\n{self.title}"
        yield text_line("", self.columns)
        yield from (text_line(name, cells) for name, cells in (self.rows | self.totals).items())

    def markdown(self) -> Iterator[str]:
        yield f"\n{self.title}:\n"
        lines = [
            ["", *self.columns],
            ["---", *["---:"] * len(self.columns)],
            *([f"`{name}`", *cells] for name, cells in self.rows.items()),
            *([name, *cells] for name, cells in self.totals.items()),
        ]
        yield from (f"| {' | '.join(cells)} |" for cells in lines)
