"""A full disk, Ctrl-C, forks and threads. docs/faults.md says what must hold."""

import contextlib
import ctypes
import errno
import functools
import inspect
import multiprocessing
import operator
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader

import ampc
from ampc import _library
from artifact_support import compile_file
from support import BF16, assert_same, autocast, compiled, whole_numbers
from train_support import REGRESSION, Run, command, compile_regression, regression_data

SECONDS_TO_HANG = 300


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def products(sizes):
    """IR that multiplies a square by itself for each size. Each takes a kernel of its own."""
    types = [f"tensor<{n}x{n}xf32>" for n in sizes]
    arguments = ", ".join(f"%x{i}: {t}" for i, t in enumerate(types))
    body = "".join(
        f'%y{i} = "amp.mm"(%x{i}, %x{i}) : ({t}, {t}) -> {t}\n' for i, t in enumerate(types)
    )
    results, listed = ", ".join(f"%y{i}" for i in range(len(types))), ", ".join(types)
    return f"func.func @main({arguments}) -> ({listed}) {{\n{body}return {results} : {listed}\n}}"


SLOW_TO_COMPILE = products(range(100, 300))

# ---- A full disk ----


@contextlib.contextmanager
def files_limited_to(size):
    """Python ignores SIGXFSZ, so a write past the limit fails as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


WRITERS = [
    "opt model.mlir --autocast -o",
    "compile model.mlir --emit llvm -o",
    "explain model.mlir -o",
    "explain model.mlir --html",
    "diagnose model.mlir data.safetensors -o",
    "tune model.mlir data.safetensors --dtype bf16 -o",
]


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize("words", WRITERS)
def test_a_command_keeps_the_old_file_on_a_full_disk(words):
    Path("model.mlir").write_text(REGRESSION)
    save_file({"w": torch.ones(2, 3)}, "model.safetensors")
    save_file(regression_data(), "data.safetensors")
    Path("out").write_text("old")
    before = files()
    with files_limited_to(16):
        error = command(*words.split(), "out", status=1, restore_signals=False)
    assert "out: error: cannot write: File too large\n" in error
    assert files() == before


@pytest.mark.parametrize("words", ["--help", "--version", "run --help", "opt -"])
def test_a_command_notices_that_its_standard_output_is_full(words):
    with Path("/dev/full").open("w") as full:
        run = subprocess.run(
            ["ampc", *words.split()],
            input=REGRESSION,
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            check=False,
        )
    assert run.returncode == 1
    assert run.stderr == "<stdout>: error: cannot write: No space left on device\n"


def test_training_resumes_once_the_disk_has_room(tmp_path):
    artifact, data = compile_regression(tmp_path), regression_data()
    flags = "--batch-size=5", "--steps=100", "--checkpoint-every=7"
    unbroken = Run("unbroken").train(artifact, data, *flags).files()
    words = Run().words(artifact, data, *flags)
    checkpoint_size = len(unbroken[".checkpoint"])
    for size, name in ((checkpoint_size - 50, "checkpoint"), (checkpoint_size + 50, "csv")):
        with files_limited_to(size):
            error = command(*words, status=1, restore_signals=False)
        assert f"run.{name}: error: cannot write: File too large\n" in error
        log = Path("run.csv").read_bytes()
        assert log.endswith(b"\n")
        assert unbroken[".csv"].startswith(log)
        assert not list(Path().glob(".*"))
    assert Run().train(artifact, data, *flags).files() == unbroken


def test_export_keeps_both_old_files_on_a_full_disk():
    for name in ("model.mlir", "model.safetensors"):
        Path(name).write_text("old")
    before = files()
    with files_limited_to(8000), pytest.raises(OSError, match=r"model\.safetensors") as caught:
        ampc.export(nn.Linear(64, 64), torch.ones(2, 64), "model.mlir")
    assert caught.value.errno == errno.EFBIG
    assert files() == before


def test_a_report_is_saved_whole_or_not_at_all():
    module = _library.Module(REGRESSION, ())
    report = ampc.Report("ampc_explain", module.handle, None)
    Path("report.txt").write_text("old")
    Path("link.txt").symlink_to("report.txt")
    with files_limited_to(16), pytest.raises(OSError, match=r"File too large: 'link\.txt'"):
        report.save("link.txt")
    assert files() == {"report.txt": b"old", "link.txt": b"old"}
    report.save("link.txt")
    assert Path("report.txt").read_text() == f"{report}\n"

    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(report.save, "pipe")
        assert Path("pipe").read_text() == f"{report}\n"
    assert Path("pipe").is_fifo()


# ---- Ctrl-C ----


@pytest.fixture
def interruptible():
    """A shell's background jobs ignore SIGINT, and Python then sets no handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_command_and_leaves_no_file(number):
    os.mkfifo("model.mlir")
    reset = functools.partial(signal.signal, number, signal.SIG_DFL)
    with subprocess.Popen(["ampc", "compile", "model.mlir"], preexec_fn=reset) as process:  # noqa: PLW1509
        Path("model.mlir").write_text(SLOW_TO_COMPILE)
        process.send_signal(number)
    assert process.returncode == -number
    assert [path.name for path in Path().iterdir()] == ["model.mlir"]


def handler_of_interrupts():
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(
        signal.SIGINT
    )


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_does_not_wait_for_the_compiler_to_finish():
    module, usual = _library.Module(SLOW_TO_COMPILE, ()), handler_of_interrupts()
    program = _library.Program.__new__(_library.Program)

    def interrupt_the_compiler():
        while handler_of_interrupts() == usual and not program.handle:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=interrupt_the_compiler)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        program.__init__(module)
    thread.join()
    assert not program.handle
    assert handler_of_interrupts() == usual
    assert _library.Program(_library.Module(products([2]), ())).handle


def modes():
    return (
        torch.is_grad_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.compiler.is_compiling(),
        torch._C._len_torch_function_stack(),
        torch._C._len_torch_dispatch_stack(),
        torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE),
        torch._C._dispatch_tls_local_include_set().raw_repr(),
        torch._C._dispatch_tls_local_exclude_set().raw_repr(),
        nn.Module.__call__,
    )


def rectified_square(x):
    with autocast(BF16):
        return (x @ x).relu()


def compile_and_count_calls(x, interrupted=None):
    """Counts the calls of ampc's functions, but for those that clean up, and interrupts one."""
    subject, package, calls = compiled(rectified_square), str(Path(ampc.__file__).parent), 0

    def count(frame, event, _):
        nonlocal calls
        code = frame.f_code
        cleans_up = code.co_name in ("__del__", "__exit__") or code.co_flags & inspect.CO_GENERATOR
        if event == "call" and not cleans_up and code.co_filename.startswith(package):
            calls += 1
            if calls == interrupted:
                raise KeyboardInterrupt

    sys.setprofile(count)
    try:
        subject(x)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.sweep(every=21)
@pytest.mark.usefixtures("with_gradients")
@pytest.mark.parametrize("percent", [*range(10, 100, 5), 1, 5, 99])
def test_ctrl_c_in_any_stage_leaves_nothing_behind(percent):
    x, before = whole_numbers(4, 4).requires_grad_(), modes()
    for _ in range(2):  # The first fills caches.
        calls = compile_and_count_calls(x)
        torch.compiler.reset()
    with pytest.raises(KeyboardInterrupt):
        compile_and_count_calls(x, interrupted=max(1, calls * percent // 100))
    assert modes() == before
    assert_same(compiled(rectified_square)(x), rectified_square(x))


@pytest.mark.usefixtures("interruptible", "with_gradients")
@pytest.mark.filterwarnings("ignore::ampc.FallbackWarning")
@pytest.mark.parametrize("callback", ["host", "lender"])
def test_ctrl_c_in_a_kernel_survives_the_callback_after_it(monkeypatch, callback):
    find, pending = _library.function, []

    def launch(real, *args):
        """No Python runs between the signal and the launch."""
        calls = [*pending, functools.partial(real, *args)]
        return list(map(operator.methodcaller("__call__"), calls))[-1]

    def find_or_wrap(name):
        wraps = name in ("ampc_launch", "ampc_launch_borrowing")
        return functools.partial(launch, find(name)) if wraps else find(name)

    monkeypatch.setattr(_library, "function", find_or_wrap)
    function = {"host": lambda x: x.nonzero() + 1, "lender": lambda x: (x @ x).sum(0)}[callback]
    x = whole_numbers(256, 256).requires_grad_(callback == "lender")
    subject = compiled(function, fallback=True)
    subject(x)
    pending.append(functools.partial(ctypes.CDLL(None)["raise"], int(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        subject(x)
    pending.clear()
    assert_same(subject(x), function(x))


# ---- Forks and threads ----


def square(x):
    return x @ x


def load_square(name, size):
    Path(f"{name}.mlir").write_text(products([size]))
    return ampc.load(compile_file(Path(f"{name}.mlir"), "--cpu", "host"))


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


class Squares:
    """Each item is computed in another way."""

    def __init__(self, x):
        self._x, self._ways = x, [compiled(square), load_square("square", len(x))]
        for way in self._ways:
            way(x)
        self._ways.append(compiled(lambda x: x.mm(x)))  # For the worker to compile.

    def __len__(self):
        return len(self._ways)

    def __getitem__(self, index):
        return self._ways[index](self._x)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_data_loader_forks_after_ampc_has_run():
    x = whole_numbers(128, 128)
    squares = Squares(x)
    loader = DataLoader(
        squares, None, num_workers=1, timeout=SECONDS_TO_HANG, multiprocessing_context="fork"
    )
    assert_same(list(loader), [x @ x] * 3)
    assert_same(squares[0], x @ x)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_keeps_its_thread_count_does_not_hang():
    x = whole_numbers(128, 128)
    model, expected = load_square("square", len(x)), (x @ x).tolist()
    model(x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(model(x).tolist() != expected), daemon=True
    )
    child.start()
    child.join(SECONDS_TO_HANG)
    assert child.exitcode == 0


def test_eight_threads_compile_and_run_at_once():
    start = threading.Barrier(8)

    def work(number):
        scope, x = {}, whole_numbers(8, 8).requires_grad_(number % 2 == 1)
        exec(f"def f(layer, x): return layer(x @ x) * {number + 1}", scope)
        layer, function = nn.ReLU(), scope["f"]
        subject = compiled(function, dtype="bf16")
        start.wait()
        for _ in range(20):
            got = subject(layer, x)
            with autocast(BF16):
                expected = function(layer, x)
            assert_same(got, expected)
            if x.requires_grad:
                assert_same(*(torch.autograd.grad(y.sum(), x) for y in (got, expected)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_tracing_keeps_fake_weights_out_of_autocasts_cache():
    """With one inside, a thread that leaves a region can deadlock with one that traces."""
    seen = []

    @torch.library.custom_op("ampc_faults_test::noted", mutates_args=())
    def noted(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    @noted.register_fake
    def _(x):
        seen.append(torch.is_autocast_cache_enabled())
        return torch.empty_like(x)

    def function(x):
        y = noted(x)
        with torch.autocast("cpu", BF16, cache_enabled=True):
            return noted(y[1:])

    with autocast(BF16):
        with pytest.warns(ampc.FallbackWarning):
            torch.compile(function, backend="ampc")(torch.ones(3))
        assert torch.is_autocast_cache_enabled()
    assert len(seen) >= 4
    assert not any(seen)
