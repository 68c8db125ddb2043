"""Works out the sizes that a trace is right for.

Dynamo's guards say what it assumed, except for one thing: that no dynamic size is 0 or 1. So each
symbol that may be 1 is tried, in a trace of its own, and allowed if that trace is the same.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import sympy

from ampc import _torch, _trace_steps
from ampc._dims import Axis, Dims, Point
from ampc._errors import Error
from ampc._ir import Place
from ampc._trace import Traced

# Guards against overflow, and against the "no end" of a slice, compare with numbers this large.
_UNREACHABLE = 2**62


@dataclass(frozen=True)
class Outline:
    """What is kept of a trace to compare it with another. Sizes are in the user's symbols."""

    steps: list[_trace_steps.Step]
    sizes: dict[Axis, sympy.Expr]
    conditions: list[sympy.Expr]


def _substitute(expr: sympy.Expr, point: Point) -> sympy.Expr:
    try:
        return sympy.sympify(expr.xreplace({x: sympy.Integer(n) for x, n in point.items()}))
    except (ZeroDivisionError, AssertionError):  # PyTorch's % asserts that no operand is negative.
        return sympy.false


def evaluate(expr: sympy.Expr, point: Point) -> int | float | bool:
    value = _substitute(expr, point)
    return int(value) if value.is_Integer else float(value) if value.is_number else bool(value)


def at(sizes: Mapping[Axis, sympy.Expr], point: Point) -> dict[Axis, int]:
    return {axis: int(evaluate(size, point)) for axis, size in sizes.items()}


def _smallest_general(symbol: sympy.Symbol, sizes: Iterable[sympy.Expr]) -> int:
    """The least value that makes none of the symbol's sizes 0 or 1."""
    linear = [x for x in sizes if x.free_symbols == {symbol} and x.coeff(symbol) > 0]
    return max(
        [1, *(int(sympy.ceiling((2 - x.subs(symbol, 0)) / x.coeff(symbol))) for x in linear)]
    )


def general_point(dims: Dims) -> Point:
    """The example, with sizes of 1 raised, since Dynamo would take them as static."""
    point = {}
    for symbol, value in dims.example.items():
        point[symbol] = max(value, _smallest_general(symbol, dims.sizes.values()))
    return point


def meaning(
    traced: Traced, sizes: Mapping[Axis, sympy.Expr], unnamed: set[sympy.Symbol]
) -> dict[sympy.Symbol, sympy.Expr]:
    """What each of Dynamo's symbols stands for. Of sizes that are equal, a named one wins."""
    found: dict[sympy.Symbol, sympy.Expr] = {}
    for axis in sorted(sizes, key=lambda axis: bool(sizes[axis].free_symbols & unnamed)):
        if (symbol := _torch.expression(traced.size(axis))).is_Symbol:
            found.setdefault(symbol, sizes[axis])
    return found


def outline(
    traced: Traced,
    steps: list[_trace_steps.Step],
    sizes: Mapping[Axis, sympy.Expr],
    unnamed: set[sympy.Symbol],
) -> Outline:
    """Call this last in a trace, when no more guards will come."""
    names = meaning(traced, sizes, unnamed)
    actual = {axis: _torch.expression(traced.size(axis)).xreplace(names) for axis in sizes}
    conditions = [
        part
        for guard in _torch.shape_guards()
        if guard.free_symbols <= names.keys()
        for part in sympy.And.make_args(sympy.sympify(guard.xreplace(names)))
    ]
    conditions += [
        sympy.Eq(size, actual[axis])
        for axis, size in sizes.items()
        if not size.free_symbols & unnamed
    ]
    return Outline(steps, actual, [x for x in conditions if not _always_holds(x)])


def _always_holds(condition: sympy.Expr) -> bool:
    if condition is sympy.true:
        return True
    return any(x.is_Integer and abs(x) >= _UNREACHABLE for x in condition.args)


def declared_sizes(dims: Dims, main: Outline) -> dict[Axis, sympy.Expr]:
    """The sizes of the signature: the user's where they are named, and else the trace's."""
    declared = {}
    for axis, size in dims.sizes.items():
        if main.sizes[axis].is_number and axis not in dims.may_be_static:
            raise Error(
                f"{dims.labels[axis]} is marked dynamic, but the model works only if it is "
                f"{main.sizes[axis]}; leave it static, or mark it Dim.AUTO"
            )
        declared[axis] = main.sizes[axis] if size.free_symbols & dims.unnamed else size
    return declared


def requirements(
    dims: Dims,
    main: Outline,
    retrace: Callable[[dict[Axis, sympy.Expr], Point], tuple[Place | None, Outline | None]],
) -> list[sympy.Expr]:
    """`retrace` gives where the trace for other sizes first differs, or else its outline."""
    point, declared = general_point(dims), declared_sizes(dims, main)
    free = sorted({x for size in main.sizes.values() for x in size.free_symbols}, key=str)
    lowest = {x: _smallest_general(x, main.sizes.values()) for x in free}
    conditions = list(main.conditions)

    def try_edges(edges: Point) -> Place | None:
        sizes = {axis: _substitute(size, edges) for axis, size in main.sizes.items()}
        place, other = retrace(sizes, point | edges)
        if other is not None:
            known = {_substitute(x, edges) for x in main.conditions}
            elsewhere = [sympy.Ne(x, n) for x, n in edges.items()]
            conditions.extend(sympy.Or(*elsewhere, x) for x in other.conditions if x not in known)
        return place

    edges: Point = {}
    for symbol in free:
        own = [x for x in main.conditions if x.free_symbols == {symbol}]
        if not all(evaluate(x, {symbol: max(lowest[symbol] - 1, 1)}) for x in own):
            while not all(evaluate(x, {symbol: lowest[symbol]}) for x in own):
                lowest[symbol] += 1  # The size that was traced meets them all, so this ends.
            continue
        if lowest[symbol] <= dims.ranges[symbol][0]:
            continue
        place = try_edges({symbol: lowest[symbol] - 1})
        if place is None:
            lowest[symbol] = edges[symbol] = lowest[symbol] - 1
        elif dims.example[symbol] < lowest[symbol]:
            raise Error(
                f"{place}: the model takes another path when {symbol} is {dims.example[symbol]}, "
                f"as in the example, than when it is larger; give an example in which it is "
                f"larger, or leave it static"
            )
    if len(edges) > 1 and try_edges(edges) is not None:
        for a, b in itertools.combinations(edges, 2):
            conditions.append(sympy.Ge(a + b, edges[a] + edges[b] + 1))

    ranges = []
    for axis, size in dims.sizes.items():
        (symbol,) = size.free_symbols
        low, high = dims.ranges[symbol]
        value = declared[axis] if symbol in dims.unnamed else symbol
        ranges.append(sympy.Ge(value, max(low, lowest.get(value, 1)), evaluate=False))
        if high is not None:
            ranges.append(sympy.Le(value, high))
    bounds = {x: (max(lowest.get(x, 1), low), high) for x, (low, high) in dims.ranges.items()}
    conditions = [x for x in conditions if not _torch.holds_within(x, bounds)]
    return [x for x in dict.fromkeys([*ranges, *conditions]) if x.free_symbols]
