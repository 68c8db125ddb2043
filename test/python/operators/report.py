"""The counts of a run, and the generated part of docs/operators.md."""

import textwrap
from pathlib import Path

import torch

from operators import kinds

PAGE = Path(__file__).parents[3] / "docs/operators.md"
_MARK = "<!-- The rest of this page is written by ./dev ops --write-docs. -->\n"


def _by_kind(outcomes):
    groups = {kind: [] for kind in kinds.KINDS}
    for outcome in sorted(outcomes, key=lambda x: x.name.lower()):
        groups[kinds.kind(outcome)].append(outcome)
    return {kind: group for kind, group in groups.items() if group}


def _split(group):
    """The ops that compile, fall back and are wrong."""
    compiled = [x for x in group if kinds.compiles(x)]
    wrong = [x for x in group if x.faults]
    return compiled, [x for x in group if x.calls and x not in compiled + wrong], wrong


def counts(outcomes):
    lines = ["| Kind | Ops | Samples | Compile | Fall back | Wrong |", "| --- " * 6 + "|"]
    for kind, group in (*_by_kind(outcomes).items(), ("All", outcomes)):
        compiled, fallen, wrong = map(len, _split(group))
        share = f" ({compiled / len(group):.0%})" if kind in kinds.TARGETS else ""
        cells = kind, len(group), sum(x.calls for x in group), f"{compiled}{share}", fallen, wrong
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


def missed_targets(outcomes):
    groups = _by_kind(outcomes)
    return [
        f"{kind}: fewer than {share:.0%} compile"
        for kind, share in kinds.TARGETS.items()
        if len(_split(groups[kind])[0]) < share * len(groups[kind])
    ]


def _names(title, group):
    names = " ".join(x.name.replace("nn.functional.", "F.") for x in group)
    text = textwrap.fill(names, 100, break_long_words=False, break_on_hyphens=False)
    return [f"{title}:\n\n```\n{text}\n```"] if group else []


def write_page(outcomes, command):
    parts = ["## Results", f"`{command}`, with PyTorch {torch.__version__}:", counts(outcomes)]
    for kind, group in _by_kind(outcomes).items():
        compiled, fallen, wrong = _split(group)
        parts += [f"### {kind}", *_names("Wrong", wrong), *_names("Fall back", fallen)]
        parts += _names("Compile", compiled)
        parts += _names("Not checked", group if kind == kinds.NOT_RUN else [])
    prose = PAGE.read_text().partition(_MARK)[0]
    PAGE.write_text(prose + _MARK + "\n" + "\n\n".join(parts) + "\n")
