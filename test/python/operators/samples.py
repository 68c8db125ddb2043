"""Chooses the calls to check from the samples of PyTorch's OpInfo database."""

import itertools
import random
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map_only

# The database seeds each call of a random op, which would break the graph.
database.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)

OPS = {op.full_name: op for op in database.op_db}

# PyTorch leaves open which of several equal elements these choose, so they are given none.
_CHOOSE_AMONG_TIES = ("topk", "kthvalue", "sort", "argsort", "msort")
_DISTINCT_IN_16_BITS = 512


@dataclass(frozen=True)
class Call:
    """The sample at `index` among those of type `drawn_as`, with float32 turned to `dtype`."""

    index: int
    drawn_as: torch.dtype
    dtype: torch.dtype
    is_tracked: bool
    args: tuple
    kwargs: dict

    def tensors(self):
        return [x for x in tree_leaves((self.args, self.kwargs)) if isinstance(x, Tensor)]

    def with_tensors(self, tensors):
        given = iter(tensors)
        args, kwargs = tree_map_only(Tensor, lambda _: next(given), (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def __str__(self):
        def brief(x):
            return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}{'*' * x.requires_grad}"

        args, kwargs = tree_map_only(Tensor, brief, (self.args, self.kwargs))
        return f"sample {self.index} {args} {kwargs or ''}".replace("'", "").strip()


def _draw(op, dtype, seed):
    torch.manual_seed(seed)
    random.seed(seed)
    has_gradient = op.supports_autograd and (dtype.is_floating_point or dtype.is_complex)
    for index, sample in enumerate(op.sample_inputs_func(op, "cpu", dtype, has_gradient)):
        first = sample.input
        if op.name in _CHOOSE_AMONG_TIES and not sample.kwargs.get("stable"):
            distinct = torch.randperm(first.numel()).view(first.shape) - first.numel() // 2
            first = distinct.to(dtype).requires_grad_(has_gradient)
        yield Call(index, dtype, dtype, has_gradient, (first, *sample.args), sample.kwargs)


def _converted(call, dtype, is_tracked):
    def convert(x):
        y = x.detach()
        if y.dtype == torch.float32 != dtype and y.layout == torch.strided:
            storage = y.new_empty(0).set_(y.untyped_storage()).to(dtype)
            y = storage.as_strided(y.shape, y.stride(), y.storage_offset()).detach()
        return y.requires_grad_(is_tracked and x.requires_grad)

    call = call.with_tensors(map(convert, call.tensors()))
    return replace(call, dtype=dtype, is_tracked=is_tracked)


def _features(call):
    """What may send a call down another path: ranks, empty or single sizes, and other arguments."""
    found = set()
    for path, x in tree_flatten_with_path((call.args, call.kwargs))[0]:
        if isinstance(x, Tensor):
            is_dense = x.layout == torch.strided and x.is_contiguous()
            found |= {(path, x.ndim), (path, x.dtype, min((*x.shape, 2)), is_dense)}
        else:
            found.add((path, type(x), max(-1, min(x, 3)) if type(x) is int else repr(x)))
    return found


def _most_varied_first(calls, seed):
    """Endless. Each call has the most features that none before it has, then the most elements."""
    pairs = [(call, _features(call)) for call in calls]
    random.Random(seed).shuffle(pairs)
    while pairs:
        left, seen = list(pairs), set()
        while left:
            gains = [(len(features - seen), _is_substantial(call)) for call, features in left]
            if not seen:  # The first one is worth checking for its values.
                gains = [gain[::-1] for gain in gains]
            call, features = left.pop(gains.index(max(gains)))
            seen |= features
            yield call


def _is_substantial(call):
    return all(x.numel() > 1 for x in call.tensors()[:1])


def choose(op, count, low, seed, eager_accepts):
    """Calls that take turns at being float32, `low` or integer, and at needing gradients."""
    supported = op.supported_dtypes("cpu")
    types = [x for x in (torch.float32, torch.int64, torch.complex64) if x in supported]
    if not types:
        return []
    first = types[0]
    turns = [(first, True), (low, True), (low, False), (torch.int64, False), (first, False)]
    pools, chosen = {}, {}
    for dtype, is_tracked in itertools.islice(itertools.cycle(turns), count):
        drawn_as = dtype if dtype in types else first
        if drawn_as not in pools:
            pools[drawn_as] = _most_varied_first(_draw(op, drawn_as, seed), seed)
        for sample in itertools.islice(pools[drawn_as], 1):
            would_tie = (
                op.name in _CHOOSE_AMONG_TIES and sample.args[0].numel() > _DISTINCT_IN_16_BITS
            )
            ways = itertools.product((dtype, drawn_as)[would_tie:], (is_tracked, False))
            calls = (_converted(sample, *x) for x in ways if x[0] in (drawn_as, low))
            if call := next(filter(eager_accepts, calls), None):
                chosen[str(call)] = call
    return list(chosen.values())


def redrawn(op, call, seed):
    """The same call on other random tensors, or None if those have another layout."""
    other = next(itertools.islice(_draw(op, call.drawn_as, seed), call.index, None), None)
    tensors = _converted(other, call.dtype, call.is_tracked).tensors() if other else None

    def layouts(tensors):
        return [(x.shape, x.dtype, x.stride()) for x in tensors]

    is_alike = tensors is not None and layouts(tensors) == layouts(call.tensors())
    return call.with_tensors(tensors) if is_alike else None
