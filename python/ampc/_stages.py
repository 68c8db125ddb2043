"""When a launcher allocates and frees tensors, round the stages of runtime/launch.h."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Owned:
    """A port's tensor in a variable that the launcher may set late or delete early."""

    name: str
    allocation: str | None = None  # None for an argument.
    is_returned: bool = False


@dataclass
class Stage:
    """One launch. A port whose address it does not need has None."""

    words: list[str | None]
    allocations: list[str] = field(default_factory=list)
    dead: list[str] = field(default_factory=list)  # The variables to delete before all that.


def schedule(ports: Sequence[str | Owned], uses: Sequence[set[int]]) -> list[Stage]:
    """`uses` has the ports of each stage. The first gets those of a prologue too."""
    stages = [Stage([None] * len(ports)) for _ in uses]
    for position, port in enumerate(ports):
        users = [i for i, used in enumerate(uses) if position in used]
        if isinstance(port, str):
            for i in {0, *users}:
                stages[i].words[position] = port
            continue
        for i in users:
            stages[i].words[position] = f"address({port.name})"
        if port.allocation:
            stages[min(users, default=0)].allocations.append(f"{port.name} = {port.allocation}")
        end = max(users, default=-1) + 1
        if not port.is_returned and end < len(stages):
            stages[end].dead.append(port.name)
    return stages
