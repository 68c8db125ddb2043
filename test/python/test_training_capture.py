"""What a graph may say about its own gradients: detaching, custom backwards and fallback ops."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ampc
from ampc import _inspect
from support import (
    BF16,
    F16,
    F32,
    F64,
    Trial,
    assert_same,
    autocast,
    check,
    compiled,
    gradients,
    leaf,
    whole_numbers,
)

pytestmark = pytest.mark.usefixtures("with_gradients")


def check_exactly(function, *shapes, dtype=None, **options):
    """For functions that are exact on whole numbers."""
    inputs = [whole_numbers(*shape).requires_grad_() for shape in shapes]
    seen = []
    for call in (compiled(function, **options), function):
        with autocast(dtype):
            results = call(*inputs)
        seen.append((results, [x.requires_grad for x in results], gradients(results, inputs)))
    assert_same(*seen)


# ---- Grad mode ----


def test_no_grad_and_detach():
    def function(x, y):
        with torch.no_grad():
            constant, same = x * y, x.float()
            with torch.enable_grad():
                tracked = x * y
        return constant, constant * x, same * y, tracked, x.detach()[0] * y, x.data * y

    check_exactly(function, (3, 4), (3, 4))


def test_data_is_a_view_in_inference_too():
    def function(x):
        y = x * 2
        y.data.add_(1)
        return y.data * y

    check(function, whole_numbers(3, 4))


def test_writes_that_autograd_does_not_see_keep_the_history():
    def function(x, y):
        first, second = x + y, x - y
        frozen = second.detach()
        with torch.no_grad():
            first[1:].clamp_(-1, 1)
        frozen.mul_(2)
        second += x
        return first * y, second * y, frozen * y

    check_exactly(function, (3, 4), (3, 4))


def test_weight_that_clips_itself():
    class Clipped(nn.Linear):
        def forward(self, x):
            with torch.no_grad():
                self.weight.clamp_(-0.125, 0.125)
            return super().forward(x)

    trial = Trial(Clipped(8, 8))
    trial.check(leaf(16, 8), dtype=BF16)
    assert_same(trial.subject.weight, trial.eager.weight)


def test_graph_that_enables_gradients_for_itself():
    def function(x):
        with torch.enable_grad():
            return x * x, x[1:]

    x = whole_numbers(5).requires_grad_()
    with torch.no_grad():
        got = compiled(function)(x)
    assert_same(gradients(got, [x]), gradients(function(x), [x]))


# ---- autograd.Function ----


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * -ctx.factor, None


class Several(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y, ignored):
        product, magnitude = x * y, x.abs()
        ctx.save_for_backward(x, product)
        ctx.mark_non_differentiable(magnitude)
        ctx.rows = x.shape[0]
        return product, x.argmax(), magnitude, y + ignored

    @staticmethod
    def backward(ctx, first, _, zeros, last):
        x, product = ctx.saved_tensors
        table = torch.tensor([1.0, 2.0, 3.0, 4.0])
        return first * product * ctx.rows + zeros, (first * x).add_(last) * table, None


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        x.mul_(2)
        return x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 5


@pytest.mark.parametrize("dynamic", [False, True])
def test_custom_functions(dynamic):
    def function(x, y, ignored):
        product, position, magnitude, total = Several.apply(x, y, ignored)
        unused, *_ = Several.apply(y, Reverse.apply(x, 3), ignored)
        return Reverse.apply(product, 2), position, magnitude, total, unused

    check_exactly(function, (3, 4), (3, 4), (4,), dynamic=dynamic)


def test_custom_function_that_writes_its_input():
    def function(x):
        y = x + 1
        row = y[0]
        Double.apply(y)
        return y, row * 1

    # PyTorch 2.11 cannot trace mark_dirty, so the graph must break there.
    check_exactly(function, (3, 4), fullgraph=torch.__version__ >= "2.13")


@pytest.mark.parametrize("cast_inputs", [None, F32])
def test_custom_bwd_follows_the_forward(cast_inputs):
    class Product(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs)
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x @ weight

        @staticmethod
        @torch.amp.custom_bwd(device_type="cpu")
        def backward(ctx, gradient):
            x, weight = ctx.saved_tensors
            return gradient @ weight.T, x.T @ gradient

    x, weight = leaf(16, 12, dtype=F16), leaf(12, 8)
    for dtype in (F16, BF16):
        check(lambda x, weight: [Product.apply(x, weight)], x, weight, dtype=dtype)


def test_plain_backward_runs_outside_autocast():
    class Project(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, basis):
            ctx.save_for_backward(basis)
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            return gradient @ ctx.saved_tensors[0], None

    basis = torch.randn(12, 12)
    check(lambda x, basis: [Project.apply(x, basis)], leaf(16, 12), basis, dtype=BF16)


# ---- Layers ----


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_norms_with_running_statistics(dtype):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 1, bias=False),
        nn.BatchNorm2d(8),
        nn.Tanh(),
        nn.InstanceNorm2d(8, affine=True, track_running_stats=True),
    )
    trial = Trial(model)
    for _ in range(2):
        trial.check(leaf(4, 3, 5, 6), dtype=dtype)


def test_small_float16_gradients_survive_attention():
    def function(query, key, value):
        return F.scaled_dot_product_attention(query, key, value).float() * 2.0**-16

    check(function, *(leaf(1, 2, 48, 64) for _ in range(3)), dtype=F16)


def test_padding_row_of_an_embedding_gets_no_gradient():
    tokens = torch.tensor([[0, 2, 2], [4, 0, 1]])
    check_exactly(lambda x: [F.embedding(tokens, x, padding_idx=i) for i in (2, -1)], (5, 3))


def test_cross_entropy_with_every_option():
    def function(x, labels, weight):
        return [
            F.cross_entropy(x, labels, weight, ignore_index=3, reduction=how, label_smoothing=0.2)
            for how in ("mean", "none")
        ]

    labels = torch.tensor([3, 0, 6, 3, 2, 2, 5, 1] * 4)
    check(function, leaf(32, 7, dtype=F16), labels, torch.rand(7), dtype=F16)


def test_extreme_and_degenerate_operands():
    """Each has a gradient in PyTorch that the parts of its usual decomposition would not give."""

    def function(x, zeros, probabilities):
        pointwise = F.softplus, F.mish, F.elu, F.selu, F.celu, F.logsigmoid, torch.sinc, F.silu
        return [
            *(f(x) for f in pointwise),
            F.binary_cross_entropy_with_logits(x, probabilities.detach()),
            F.binary_cross_entropy(probabilities, probabilities.detach().roll(1) ** 2),
            torch.special.xlog1py(zeros, probabilities) + zeros.xlogy(probabilities + 2),
            *(zeros.norm(p) for p in (0.5, 2, 3)),
            zeros.std() + F.normalize(zeros, dim=0, eps=0.5) + torch.dist(x, x.detach()),
        ]

    rows = [-1e4, -800, 0, 0, 25, 800], [0] * 6, [0, 0, 1, 1, 0.5, 1e-20]
    inputs = [torch.tensor(row, dtype=F64, requires_grad=True) for row in rows]
    got, expected = compiled(function)(*inputs), function(*inputs)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(gradients(got, inputs), gradients(expected, inputs))


# ---- Fallback ----


@pytest.mark.filterwarnings("ignore::ampc.FallbackWarning")
class TestFallback:
    def test_ops_between_kernels(self):
        def function(x, weight):
            values, positions = (x @ weight).median(1)
            return values * positions, (x * 2).kthvalue(2, 0)[0].add_(1).lgamma_()

        with _inspect.record() as graphs:
            check(
                function, leaf(16, 12).abs().detach().requires_grad_(), leaf(12, 8), fallback=True
            )
        assert len(graphs) == 1

    def test_sizes_that_depend_on_the_data(self):
        def function(x, weight):
            chosen = (x @ weight)[x[:, 0] > 0]
            return [(chosen * chosen) @ weight, chosen.sum(0) * chosen.shape[0]]

        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
            check_exactly(function, (9, 4), (4, 4), fallback=True)

    def test_op_runs_once_and_its_graph_is_freed(self):
        x = -torch.ones(50, requires_grad=True)
        y = compiled(lambda x: F.rrelu(x * 1, training=True) * 1, fallback=True)(x)
        for retain in (True, False):
            assert_same(torch.autograd.grad(y.sum(), x, retain_graph=retain)[0], -y.detach())
        with pytest.raises(RuntimeError, match="second time"):
            y.sum().backward()

    @pytest.mark.parametrize(
        ("function", "reason"),
        [
            (lambda x: torch.fft.fft(x * 2).abs(), "cannot differentiate the torch.complex64"),
            (lambda x: F.embedding(torch.tensor([1]), x, sparse=True), "has a sparse gradient"),
            (lambda x: (x * 2).detach().add_(x), "cannot track a write to a detached tensor"),
        ],
    )
    def test_whole_graph(self, function, reason):
        x = leaf(3, 4)
        with pytest.warns(ampc.FallbackWarning, match=reason):
            got = compiled(function, fallback=True)(x)
        assert_same(gradients(got, [x]), gradients(function(x), [x]))
