"""Turns a call into `amp.composite`, with its decomposition as the body."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, fx

from ampc import _ir, _torch
from ampc._builder import Builder
from ampc._call import Call
from ampc._errors import UnsupportedOp
from ampc._expansion import Traced
from ampc._ir import Block, Value
from ampc._memory import View

Translate = Callable[[Builder, fx.GraphModule, Sequence[Any]], Any]


def emit(b: Builder, call: Call, name: str, traced: Traced, translate: Translate) -> list[Any]:
    """Returns the call's results as Values."""
    views = call.views()
    operands = [x.read(b) for x in views]
    arguments = [
        Value(*_ir.carrier(fake), is_tracked=x.is_tracked)
        for fake, x in zip(traced.tensors, operands, strict=True)
    ]
    inner_views = [View.new(*pair) for pair in zip(arguments, traced.tensors, strict=True)]

    body = b.inner()
    body.is_decomposition = True
    outputs = _torch.leaves(translate(body, traced.module, [*inner_views, *call.scalars()]))
    fakes = _eager_results(call, [x and x.read(body) for x in outputs])

    # What the decomposition writes to its arguments comes out as further results.
    written = [(x, y) for x, y in zip(views, inner_views, strict=True) if y.memory.is_written]
    yielded = [x.read(body) for x in (*filter(None, outputs), *(y for _, y in written))]
    results = [Value(*_ir.carrier(x)) for x in (*fakes, *(x.fake for x, _ in written))]

    attributes: dict[str, Any] = {"aten": name}
    # A type that the parts name is float32 only because they were traced so. Such parts must run
    # in float32, as those of a kernel do.
    if traced.is_implicit and not body.names_floating_type:
        attributes["implicit"] = ...
    else:
        types = traced.result_types(call)
        pairs = zip(outputs, _torch.leaves(call.out), strict=True)
        tensors = [x for x, fake in pairs if isinstance(fake, Tensor)]
        given = [i for i, x in enumerate(tensors) if x is not None]
        fixed = [k for k, i in enumerate(given) if i in types.fixed]
        fixed += range(len(fakes), len(results))
        attributes |= {"type_from": types.sources or None, "fixed": fixed or None}
        for i in fixed:
            if yielded[i].dtype != results[i].dtype:
                yielded[i] = body.cast(yielded[i], results[i].dtype)
    block = Block(arguments, body.ops, yielded)
    b.append("composite", [*operands, *block.close()], results, attributes, block)
    for result, x in zip(results, yielded, strict=True):
        result.is_tracked = x.is_tracked

    for (view, _), result in zip(written, results[len(fakes) :], strict=True):
        view.write(b, result)
    remaining = iter(results)
    return [x and next(remaining) for x in outputs]


def _eager_results(call: Call, values: list[Value | None]) -> list[Tensor]:
    """Eager's tensor for each Value, once it is clear that the two agree."""
    fakes = _torch.leaves(call.out)
    for i, (x, fake) in enumerate(zip(values, fakes, strict=False)):
        # A fake kernel gives an empty tensor for an absent one.
        if x is None and fake is not None and (i in call.unused or _torch.known(fake.numel() == 0)):
            fakes[i] = None
    if list(map(_kind, values)) != list(map(_kind, fakes)):
        raise UnsupportedOp("its decomposition has other results")
    return [x for x in fakes if x is not None]


def _kind(x: Value | Tensor | None) -> object:
    return x if x is None else (len(x.shape), x.dtype.is_floating_point or x.dtype)
