"""Spells PyTorch's symbolic sizes as the IR's size expressions."""

from collections.abc import Mapping

import sympy

from ampc import _torch
from ampc._errors import UnsupportedOp
from ampc._ir import Size

OPERATORS = {"FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%"}
_MOST_PARTS = 16


def typical_sizes(examples: Mapping[int | str, int]) -> dict[str, int] | None:
    """`amp.typical`, from the values of those spelt sizes that are symbols."""
    named = {x: size for x, size in examples.items() if isinstance(x, str) and x.isidentifier()}
    return {name: size for name, size in named.items() if 0 < size < 2**31} or None


def fix_implied_sizes() -> None:
    """Makes static a size that is divided, as by `chunk`, and then must equal a weight's.

    PyTorch keeps its symbol although the guards leave it one value.
    """
    guards = _torch.shape_guards()
    for guard in guards:
        if not isinstance(guard, sympy.Eq) or OPERATORS.get(type(guard.lhs).__name__) != "//":
            continue
        dividend, divisor = guard.lhs.args
        offset, symbol = dividend.as_coeff_Add()
        if not (symbol.is_Symbol and guard.rhs.is_Integer and divisor.is_Integer):
            continue
        if divisor > _MOST_PARTS or _torch.current(symbol) != symbol:
            continue
        own = [x for x in guards if x.free_symbols == {symbol}]
        candidates = [guard.rhs * divisor - offset + i for i in range(divisor)]
        values = [n for n in candidates if n > 1 and all(x.xreplace({symbol: n}) for x in own)]
        if len(values) == 1:
            _torch.guard(sympy.Eq(symbol, values[0]))


class Symbols:
    """The symbols of one program.

    An *early* symbol follows from the inputs, so the caller computes it. That covers PyTorch's own
    symbols and whatever the IR's arithmetic cannot express. A *late* one is defined by an extern.
    """

    def __init__(self) -> None:
        self.sources: dict[sympy.Symbol, str] = {}  # Python that reads a symbol from the inputs.
        self.early: dict[sympy.Expr, str] = {}
        self._late: dict[sympy.Expr, str] = {}
        self.spelt: set[str] = set()

    def is_early(self, size: Size) -> bool:
        return bool(_torch.expression(size).free_symbols <= self.sources.keys())

    def can_spell(self, size: Size) -> bool:
        if self.is_early(size):
            return True
        try:
            self.spell(size)
        except UnsupportedOp:
            return False
        return True

    def define_late(self, size: Size) -> None:
        self._late[_torch.expression(size)] = f"late{len(self._late)}"

    def is_late(self, name: str) -> bool:
        return name in self._late.values()

    def passed(self, name: str) -> Size:
        """What a call passes for a symbol. The runtime ignores it for a late one."""
        if self.is_late(name):
            return 0
        return next(expr for expr, early in self.early.items() if early == name)

    def static(self, size: Size) -> str:
        """A size as a tensor type writes it."""
        expr = size if isinstance(size, int) else _torch.expression(size)
        return str(expr) if isinstance(expr, int | sympy.Integer) else "?"

    def spell(self, size: Size) -> int | str:
        if isinstance(size, int):
            return size
        expr = _torch.current(_torch.expression(size))
        return int(expr) if expr.is_Integer else self._spell(expr)

    def _spell(self, expr: sympy.Expr) -> str:
        if expr.is_Integer:
            return str(expr) if expr >= 0 else f"(0 - {-expr})"
        for late, name in self._late.items():
            if _torch.current(late) == expr:
                return name
        text = self._arithmetic(expr)
        if text is not None:
            return text
        if not self.is_early(expr):
            raise UnsupportedOp("a size depends on the data")
        # Symbols are never negative, but an integer argument may be.
        if _torch.lower_bound(expr) < 0 and not _torch.guard(sympy.Ge(expr, 0)):
            return f"(0 - {self._early_name(-expr)})"
        return self._early_name(expr)

    def _early_name(self, expr: sympy.Expr) -> str:
        name = self.early.setdefault(expr, str(expr) if expr.is_Symbol else f"d{len(self.early)}")
        self.spelt.add(name)
        return name

    def _arithmetic(self, expr: sympy.Expr) -> str | None:
        """None if the IR has no such operator."""
        kind, args = type(expr).__name__, expr.args
        if not all(x.is_integer for x in args):
            return None
        if kind == "Add":
            added = [self._spell(x) for x in args if not x.could_extract_minus_sign()]
            taken = [self._factor(-x) for x in args if x.could_extract_minus_sign()]
            return " - ".join([" + ".join(added) or "0", *taken])
        if kind == "Mul":
            return " * ".join(map(self._factor, args))
        if kind in ("Pow", "PowByNatural") and args[1].is_Integer and 0 < args[1] <= 8:
            return " * ".join([self._factor(args[0])] * int(args[1]))
        if kind in OPERATORS and (_torch.lower_bound(args[1]) > 0 or not self.is_early(expr)):
            return f"{self._factor(args[0])} {OPERATORS[kind]} {self._factor(args[1])}"
        if kind in ("Min", "Max"):
            text = self._spell(args[0])
            for x in args[1:]:
                text = f"{kind.lower()}({text}, {self._spell(x)})"
            return text
        return None

    def _factor(self, expr: sympy.Expr) -> str:
        text = self._spell(expr)
        return text if text.replace("_", "").isalnum() else f"({text})"
