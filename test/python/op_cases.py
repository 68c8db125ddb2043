"""The table of ops for test_ops.py, test_gradients.py and test_policy.py.

A case is a function and the shapes of its operands. In a shape, `M` and `N` are the sizes that the
tests vary.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

M, N = "m", "n"
CASES = {}


@dataclass(frozen=True)
class Case:
    function: object
    shapes: tuple
    integers: bool  # Whether it takes integer operands too.
    smallest: int  # The least M and N that eager accepts.

    def shapes_for(self, m, n):
        return [[{M: m, N: n}.get(size, size) for size in shape] for shape in self.shapes]


def cases(*shapes, integers=False, smallest=0, **functions):
    for name, function in functions.items():
        assert name not in CASES, name
        CASES[name] = Case(function, shapes, integers, smallest)


def each(functions, prepare=lambda x: x):
    return lambda x: [function(prepare(x)) for function in functions]


def positions(count, limit):
    """Indices that are in range, out of order, and repeat if they must."""
    return (torch.arange(count) * 7 + 3) % limit


def distinct(count):
    return torch.arange(count).flip(0)


# ---- Elementwise ----

cases(
    (M, N),
    integers=True,
    signs=each([torch.neg, torch.abs, torch.sign, torch.relu, torch.square, torch.signbit]),
    rounding=each([torch.floor, torch.ceil, torch.round, torch.trunc]),
    exponentials=each([torch.exp, torch.exp2, torch.expm1, torch.sigmoid, torch.tanh]),
    trigonometry=each([torch.sin, torch.cos, torch.tan, torch.atan, torch.sinh, torch.cosh]),
    error_functions=each([torch.erf, torch.erfc, torch.asinh]),
    classification=each([torch.isnan, torch.isinf, torch.isfinite, torch.logical_not]),
    scalar_arithmetic=lambda x: (x + 2, 3 - x, x * 0.5, x / 4, x * True, x - 1.5),
    scalar_comparisons=lambda x: (x > 0, x <= 1, x == 2, x != 0, x < 0.5, x >= -1.5),
    scalar_division=lambda x: (x // 2, x % 2, x.fmod(2), x.div(-2, rounding_mode="trunc"), x // -4),
    scalar_powers=lambda x: (x**2, x**3, x**0, x**1, 2.0**x),
    clamp=lambda x: (x.clamp(-1, 2), x.clamp(min=0), x.clamp_max(1), x.clamp_min(0.5)),
    where_scalars=lambda x: (
        torch.where(x > 0, x, 0),
        torch.where(x > 0, 1.5, 2),
        x.where(x < 1, 2.5),
    ),
    masked_fill=lambda x: (x.masked_fill(x > 0, 2), x.masked_fill(x[:1] < 0, torch.tensor(1.0))),
    casts=lambda x: (x.float(), x.double(), x.half(), x.bfloat16(), x.bool(), x.int(), x.short()),
    like=lambda x: (torch.zeros_like(x), torch.ones_like(x), torch.full_like(x, 3), x.new_ones(2)),
    like_typed=lambda x: (
        torch.zeros_like(x, dtype=torch.bool),
        x.new_full((3,), 2, dtype=torch.int8),
    ),
)
cases(
    (M, N),
    logarithms=each(
        [torch.log, torch.log2, torch.log10, torch.log1p], lambda x: x.abs().clamp(min=0.25)
    ),
    roots=each([torch.sqrt, torch.rsqrt, torch.reciprocal], lambda x: x.abs().clamp(min=0.25)),
    real_powers=each(
        [lambda x: x**0.5, lambda x: x**-1.5, lambda x: 1 / x], lambda x: x.abs().clamp(min=0.25)
    ),
    inverse_trigonometry=each(
        [torch.asin, torch.acos, torch.atanh], lambda x: x.clamp(-0.75, 0.75)
    ),
    acosh=lambda x: x.abs().clamp(min=1.25).acosh(),
    gelu=lambda x: (F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x)),
    rectifiers=each([F.leaky_relu, F.relu6, F.hardtanh, F.elu, F.selu, F.celu]),
    smooth_activations=each([F.softplus, F.mish, F.logsigmoid, F.softsign, F.tanhshrink]),
    hard_activations=each([F.hardswish, F.hardsigmoid, F.hardshrink, F.softshrink]),
    threshold=lambda x: (F.threshold(x, 0.5, 2.0), x.frac(), x.round(decimals=1)),
    nan_to_num=lambda x: (x / (x > 0)).nan_to_num(1.0, 2.0, -3.0),
    negative_infinity=lambda x: x.masked_fill(x > 0, float("-inf")),
    dropout=lambda x: (F.dropout(x, 0.5, training=False) * 2, F.dropout(x, 0.0) * 2),
    glu=lambda x: F.glu(torch.cat([x, -x], 1)),
)
cases(
    (M, N),
    (N,),
    integers=True,
    arithmetic=lambda x, y: (x + y, x - y, x * y, x / (y.abs() + 1)),
    alpha=lambda x, y: (x.add(y, alpha=2), x.sub(y, alpha=3), torch.rsub(x, y, alpha=2)),
    comparisons=lambda x, y: (x > y, x >= y, x < y, x <= y, x == y, x != y),
    extrema=lambda x, y: (x.maximum(y), x.minimum(y), torch.max(x, y), x.fmax(y), x.fmin(y)),
    logic=lambda x, y: (
        x.logical_and(y),
        x.logical_or(y > 0),
        x.logical_xor(y),
        ~(x > 0) & (y > 0),
    ),
    masks=lambda x, y: ((x > 0) | (y > 0), (x > 0) ^ (y > 0), (x > 0) * y, (x > 0) + (y > 0)),
    where=lambda x, y: torch.where(x > y, x, y),
    clamp_tensors=lambda x, y: x.clamp(-y.abs(), y.abs()),
    atan2=lambda x, y: x.atan2(y),
    bits=lambda x, y: (x.long() & y.long(), x.int() | 5, x.long() ^ y.int(), ~x.short()),
    shifts=lambda x, y: (x.long() << 3, x.long() >> 1, x.int() >> y.int().abs()),
    integer_division=lambda x, y: (x.long() // (y.long() * 2 + 1), x.long() % (y.long() * 2 + 1)),
    promotion=lambda x, y: (
        x + y.double(),
        x * y.long(),
        x * torch.tensor(2.0, dtype=torch.float64),
    ),
    type_as=lambda x, y: (x.double().type_as(y), x.to(y), (x > 0).type_as(y)),
)
cases(
    (M, N),
    (M, N),
    power=lambda x, y: x.abs().clamp(min=0.5) ** y,
    fused_arithmetic=lambda x, y: (x.addcmul(x, y, value=0.5), x.addcdiv(x, y.abs().clamp(min=1))),
    lerp=lambda x, y: (x.lerp(y, 0.25), x.lerp(y, y.clamp(0, 1))),
    logaddexp=lambda x, y: (x.logaddexp(y), x.xlogy(y.abs().clamp(min=2)), x.copysign(y)),
)
cases((M, 5, N), (5,), prelu=F.prelu)

# ---- Creation and data movement ----

cases(
    (M, N),
    integers=True,
    arange=lambda x: (
        torch.arange(x.shape[1]),
        torch.arange(2, 20, 3),
        torch.arange(x.shape[0], 0, -1),
    ),
    real_arange=lambda x: (torch.arange(0.5, 4, 0.25), torch.arange(x.shape[1], dtype=x.dtype)),
    filled=lambda x: (torch.zeros(x.shape), torch.ones(x.shape[0], 2), torch.full(x.shape, 7)),
    eye=lambda x: (torch.eye(x.shape[1]), torch.linspace(-1, 1, 9)),
    literal=lambda x: x[..., None] * torch.tensor([1, 2, 3]),
    reshape=lambda x: (x.t().reshape(-1) * 2, x[:, None].flatten(1) * 2, x[None].squeeze(0) * 2),
    permute=lambda x: (
        x.t().contiguous(),
        x[None].permute(2, 0, 1) * 2,
        x[None].movedim(0, -1) * 2,
    ),
    expand=lambda x: (x[:, None].expand(-1, 3, -1) * 2, x.broadcast_to(2, *x.shape) * 2),
    slices=lambda x: (x[1:] * 2, x[:, :-1] * 2, x[::2, 1::3] * 2, x[-2:] * 2, x[:, 100:] * 2),
    flip=lambda x: (x.flip(0), x.flip(0, -1), x.rot90()),
    roll=lambda x: (x.roll(2, 1), x.roll((-1, 3), (0, 1)), x.roll(4)),
    repeat=lambda x: (x.repeat(2, 3), x.repeat(2, 1, 1), x.tile(2), x.repeat_interleave(2, 1)),
    cat=lambda x: (torch.cat([x, x * 2]), torch.cat([x, x[:, :1], x.new_empty(0)], -1)),
    stack=lambda x: (torch.stack([x, x * 2]), torch.stack([x, x, -x], -1), torch.hstack([x, x])),
    pad=lambda x: (F.pad(x, (1, 2)), F.pad(x, (0, 1, 2, 0), value=3)),
    triangles=lambda x: (x.tril(), x.triu(1), x.tril(-2), (x > 0).tril()),
    diagonal=lambda x: (x.diagonal() * 2, x.diagonal(1) * 2, x.diagonal(-2) * 2),
    diagonal_scatter=lambda x: x.diagonal_scatter(x.diagonal(1) * 2, 1),
    masked_scatter=lambda x: x.masked_scatter(x > 0, x.flip(0)),
    bucketize=lambda x: [torch.bucketize(x, torch.arange(-2, 3), right=r) for r in (False, True)],
    diag_embed=torch.diag_embed,
    diff=lambda x: x.diff(dim=1, prepend=x[:, :1]),
)
cases(
    (M, N),
    integers=True,
    smallest=3,
    select=lambda x: (x[0] * 2, x[:, -1] * 2, x[1, 2] * 2, x.narrow(1, 1, 2) * 2),
    split=lambda x: [
        y * 2 for y in (*x.chunk(2, 1), *x.split([1, x.shape[0] - 1]), *x[:3].unbind())
    ],
    unfold=lambda x: (x.unfold(1, 3, 2) * 2, x.unfold(0, 2, 1) * 2),
    crop=lambda x: F.pad(x, (-1, 2, 1, -2)),
    scatter_slices=lambda x: (
        x.slice_scatter(x[:2] * 2, 0, 1, 3),
        x.select_scatter(x[:, 0], 1, -1),
    ),
    meshgrid=lambda x: torch.stack(torch.meshgrid(x[0], x[:, 0], indexing="ij")),
)
cases(
    (2, 4, M, N),
    smallest=3,
    reflection_pad=lambda x: (F.pad(x, (2, 1, 1, 2), "reflect"), F.pad(x[0], (1, 2), "reflect")),
    replication_pad=lambda x: (
        F.pad(x, (2, 1, 0, 3), "replicate"),
        F.pad(x[0], (3, 0), "replicate"),
    ),
    circular_pad=lambda x: F.pad(x, (1, 2, 2, 0), "circular"),
    pixel_shuffle=lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(F.pixel_shuffle(x, 2), 2)),
    im2col=lambda x: F.unfold(x, 3, padding=1, stride=2),
)

# ---- Indexing ----

cases(
    (M, 4, N),
    integers=True,
    smallest=1,
    index=lambda x: (
        x[positions(6, x.shape[0])],
        x[:, [0, -1, 2]],
        x[..., positions(3, x.shape[2]).int()],
    ),
    index_adjacent=lambda x: x[:, positions(3, 4)[:, None], positions(5, x.shape[2])],
    index_apart=lambda x: x[positions(5, x.shape[0]), :, -1 - positions(5, x.shape[2])],
    index_select=lambda x: (
        x.index_select(1, positions(9, 4)),
        x.index_select(-1, torch.tensor(0)),
    ),
    gather=lambda x: x.gather(
        1, positions(x.shape[2] * 2, 4).view(1, 2, -1).expand(x.shape[0], -1, -1)
    ),
    take=lambda x: (x.take(positions(7, x.numel())), x.take_along_dim(x.argmax(1, True), 1)),
    embedding=lambda x: F.embedding(positions(6, x.shape[0]).view(2, 3), x[:, 0]),
    one_hot=lambda x: F.one_hot(x.argmax(1), 4),
    scatter=lambda x: x.scatter(
        1, distinct(3)[None, :, None].expand(x.shape[0], 3, x.shape[2]), x * 2
    ),
    scatter_all=lambda x: x.scatter(1, distinct(2)[:, None].expand_as(x[:, 2:]), x[:, :2] * 2),
    scatter_value=lambda x: x.scatter(1, x.argmax(1, True), 5),
    scatter_add=lambda x: x.scatter_add(1, (x > 0).long(), x),
    index_add=lambda x: (
        x.index_add(1, positions(4, 3), x),
        x.index_add(1, distinct(4), x, alpha=2),
    ),
    index_copy=lambda x: x.index_copy(1, distinct(2), x[:, 2:]),
    index_fill=lambda x: (
        x.index_fill(1, torch.tensor([0, -1]), 2),
        x.index_fill(1, positions(3, 2), x[0, 1, 0]),
    ),
    index_put=lambda x: x.index_put((distinct(x.shape[0]),), x * 2),
    index_put_accumulate=lambda x: x.index_put(
        (positions(3, x.shape[0]), positions(3, 2)), x[0, 0], True
    ),
    index_put_mask=lambda x: (
        x.index_put((x > 0,), x[0, 0, 0]),
        x.index_put((x[..., 0] > 0,), x[0, 0]),
    ),
)

# ---- Reductions ----

cases(
    (M, 3, N),
    integers=True,
    sum=lambda x: (x.sum(), x.sum(0), x.sum((0, -1), keepdim=True), x.sum(-1), x.sum(1)),
    typed_sum=lambda x: (x.sum(-1, dtype=torch.float64), (x > 0).sum(1), x.count_nonzero(2)),
    prod=lambda x: (x.prod(1), x.prod(1, keepdim=True)),
    any_all=lambda x: (
        x.any(),
        (x > 1).any(-1),
        (x > -2).all(0),
        x.all(),
        (x > -1).all((1, 2), True),
    ),
    cumsum=lambda x: (x.cumsum(-1), x.cumsum(0), (x > 0).cumsum(1)),
)
cases(
    (M, 3, N),
    integers=True,
    smallest=1,
    amax=lambda x: (
        x.amax(-1),
        x.amin(0),
        x.max(),
        x.min(),
        x.amax((0, 1), True),
        *x.aminmax(dim=1),
    ),
    argmax=lambda x: (x.argmax(-1), x.argmin(0, True), x.argmax(), *x.max(1), *x.min(-1, True)),
    zero_dim=lambda x: (
        x[0, 0, 0].sum(),
        x[0, 0, 0].amax(0),
        x[0, 0, 0].cumsum(0),
        x[0, 0, 0].argmax(),
    ),
)
cases(
    (M, 3, N),
    mean=lambda x: (x.mean(), x.mean(-1), x.mean((0, 1), True)),
    softmax=lambda x: (x.softmax(-1), x.softmax(0), x.softmax(1, torch.float32)),
    log_softmax=lambda x: (x.log_softmax(-1), x.log_softmax(1)),
)
cases(
    (M, 3, N),
    smallest=1,
    variance=lambda x: (
        x.var(1),
        x.var(),
        x.std((0, 1), correction=0),
        *torch.var_mean(x, 1, keepdim=True),
    ),
    sort=lambda x: x.sort(dim=-1, descending=True, stable=True),
    logsumexp=lambda x: (x.logsumexp(-1), x.logsumexp((0, 1), True)),
    norm=lambda x: (x.norm(dim=-1), x.norm(1), torch.linalg.vector_norm(x, float("inf"), 1)),
    normalize=lambda x: (F.normalize(x, dim=-1), F.cosine_similarity(x, x.flip(1))),
)

# ---- Layers ----

cases(
    (M, N),
    (N, 21),
    (21,),
    mm=lambda x, w, b: (x @ w, x.mm(w), torch.addmm(b, x, w), w.t() @ x.t()),
    linear=lambda x, w, b: (F.linear(x, w.t(), b), F.linear(x[None], w.t()), F.linear(x, w[:, 0])),
    scaled_addmm=lambda x, w, b: torch.addmm(b, x, w, beta=0.5, alpha=2),
    vector_products=lambda x, w, b: (x @ w[:, 0], w.mv(b), b.dot(b), b @ w.t(), b.outer(b)),
    tensordot=lambda x, w, b: torch.tensordot(x, w, 1),
)
cases(
    (2, 3, M, N),
    (3, N, 9),
    smallest=1,
    batched_matmul=lambda x, y: (
        x @ y,
        x[0].bmm(y),
        x @ y[0],
        torch.baddbmm(y[:, :1], x[1], y, alpha=0.5),
    ),
    addbmm=lambda x, y: (
        torch.addbmm(y[0, 0], x[0], y),
        torch.addbmm(y[0, :1], x[1], y, beta=0.5, alpha=2),
    ),
    einsum=lambda x, y: (torch.einsum("abmn,bnk->kabm", x, y), torch.einsum("abmn,bnk->amk", x, y)),
    einsum_general=lambda x, y: (torch.einsum("...mn,...nk", x, y), torch.einsum("abmn->nb", x)),
    einsum_outer=lambda x, y: torch.einsum("m,k->mk", x[0, 0, :, 0], y[0, 0]),
)
cases(
    (2, 4, M, N),
    (6, 4, 3, 3),
    (6,),
    smallest=5,
    conv2d=lambda x, w, b: (
        F.conv2d(x, w, b),
        F.conv2d(x, w, None, 2, 1),
        F.conv2d(x[0], w, b, (1, 2)),
    ),
    conv_dilated=lambda x, w, b: (F.conv2d(x, w, b, 1, (2, 1), 2), F.conv2d(x, w[..., :1, :1], b)),
    conv_same=lambda x, w, b: (F.conv2d(x, w, b, padding="same"), F.conv2d(x, w, padding="valid")),
    conv_grouped=lambda x, w, b: (
        F.conv2d(x, w[:, :2], b, groups=2),
        F.conv2d(x, w[:4, :1], padding=1, groups=4),
    ),
    conv1d=lambda x, w, b: F.conv1d(x[:, :, 0], w[:, :, 0], b, 2, 1),
    conv3d=lambda x, w, b: F.conv3d(x[:, None], w[:, None, :2], b, padding=1),
    convolution=lambda x, w, b: torch.convolution(
        x, w, b, [1, 1], [1, 1], [1, 1], False, [0, 0], 1
    ),
    conv_transpose=lambda x, w, b: (
        F.conv_transpose2d(x, w.transpose(0, 1), b),
        F.conv_transpose2d(x, w.transpose(0, 1), b, 2, 1, 1),
        F.conv_transpose2d(x, w.transpose(0, 1)[..., :2, :2], None, 2),
    ),
    conv_transpose_grouped=lambda x, w, b: (
        F.conv_transpose2d(x, w[:4, :3], b, (3, 2), (0, 2), (2, 1), 2, (1, 2)),
        F.conv_transpose1d(x[0, :, 0], w[:4, :, 0], None, 4, 0, 3),
    ),
)
cases(
    (2, 3, M, N),
    smallest=4,
    max_pool=lambda x: (
        F.max_pool2d(x, 2),
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x[0], 2, 1, 0, 2),
    ),
    max_pool_ceil=lambda x: (
        F.max_pool2d(x, 3, 2, ceil_mode=True),
        F.max_pool1d(x[0], 2),
        F.max_pool3d(x, 2),
    ),
    avg_pool=lambda x: (
        F.avg_pool2d(x, 2),
        F.avg_pool2d(x, 3, 2, 1),
        F.avg_pool1d(x[0], 3, 1, 1, False, False),
    ),
    avg_pool_ceil=lambda x: (F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 3, 2, 1, True, False)),
    adaptive_avg_pool=lambda x: (
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_avg_pool2d(x, (3, 5)),
        F.adaptive_avg_pool1d(x[0], 2),
    ),
    adaptive_max_pool=lambda x: F.adaptive_max_pool2d(x, (3, 2), return_indices=True),
    nearest=lambda x: (
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, (5, 9)),
        F.interpolate(x[0], scale_factor=1.5),
    ),
    bilinear=lambda x: (
        F.interpolate(x, scale_factor=2, mode="bilinear"),
        F.interpolate(x, (9, 6), mode="bilinear", align_corners=True),
    ),
    bicubic=lambda x: F.interpolate(x, scale_factor=2, mode="bicubic"),
    grid_sample=lambda x: F.grid_sample(x, x[..., :2].clamp(-1, 1), align_corners=False),
)
cases(
    (M, 6, N),
    (6,),
    (6,),
    smallest=2,
    layer_norm=lambda x, w, b: (
        F.layer_norm(x.mT, (6,), w, b),
        F.layer_norm(x, x.shape[1:]),
        F.layer_norm(x.mT, (6,), bias=b),
    ),
    rms_norm=lambda x, w, b: (F.rms_norm(x.mT, (6,), w, 1e-6), F.rms_norm(x / 1024, x.shape[2:])),
    group_norm=lambda x, w, b: (F.group_norm(x, 2, w, b), F.group_norm(x, 3)),
    batch_norm=lambda x, w, b: (
        F.batch_norm(x, b.detach(), w.detach().abs(), w, b),
        F.batch_norm(x[..., 0], b.detach(), w.detach().abs()),
    ),
    training_batch_norm=lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    instance_norm=lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
)
cases(
    (2, 4, M, 8),
    (2, 4, N, 8),
    smallest=1,
    attention=lambda q, k: (
        F.scaled_dot_product_attention(q, k, -k),
        F.scaled_dot_product_attention(q[0], k[0], k[1], scale=0.5),
    ),
    causal_attention=lambda q, k: F.scaled_dot_product_attention(q, k, -k, is_causal=True),
    masked_attention=lambda q, k: (
        F.scaled_dot_product_attention(q, k, -k, q[0, 0, :, :1] > k[0, 0, :, 0]),
        F.scaled_dot_product_attention(q, k, -k, k[:, :1, None, :, 0]),
    ),
    grouped_attention=lambda q, k: F.scaled_dot_product_attention(
        q, k[:, :2], k[:, 2:], enable_gqa=True
    ),
)
cases(
    (M, N),
    (M, N),
    smallest=2,
    cross_entropy=lambda x, y: (
        F.cross_entropy(x, y.argmax(1)),
        F.cross_entropy(x, y.argmax(1), reduction="none"),
    ),
    ignored_labels=lambda x, y: F.cross_entropy(
        x, y.argmax(1).where(distinct(x.shape[0]) % 2 == 0, -100), y[0].detach().abs()
    ),
    soft_labels=lambda x, y: (
        F.cross_entropy(x, y.abs()),
        F.cross_entropy(x, y.argmax(1), label_smoothing=0.1),
    ),
    spatial_cross_entropy=lambda x, y: F.cross_entropy(x[None], y.argmax(0)[None], reduction="sum"),
    cdist=lambda x, y: (torch.cdist(x.float(), y.float()), torch.cdist(x.float(), y.float(), 1)),
    regression_losses=lambda x, y: (
        F.mse_loss(x, y),
        F.l1_loss(x, y),
        F.smooth_l1_loss(x, y),
        F.huber_loss(x, y),
    ),
    logit_losses=lambda x, y: (
        F.binary_cross_entropy_with_logits(x, y.clamp(0, 1)),
        F.kl_div(x, y.abs(), reduction="sum"),
    ),
)
