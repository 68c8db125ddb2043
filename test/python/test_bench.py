"""The benchmark's own logic: a harness that misjudges or mistimes would mislead about all else."""

import dataclasses
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import torch
from torch import nn

import ampc
from bench import calls, compile_time, figures, floors, publish, report, run, scaler
from bench.accuracy import find_fault, relative_error
from bench.machine import describe_machine
from bench.measure import measure
from bench.memory import peak_bytes
from bench.results import Outcome, Results, ampc_failed, mean_speedup
from bench.settings import CONTENDERS, Settings
from bench.timing import time_interleaved
from bench.workloads import Workload
from examples.census import Census, take_census

EXACT = torch.tensor([3.0, 4.0], dtype=torch.float64)
EAGER = torch.tensor([3.0, 4.25])


@pytest.mark.parametrize(
    ("result", "exact", "error"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.1),
        ([0.0], [0.0], 0.0),
        ([1.0], [0.0], math.inf),
        ([3.0, math.nan], [3.0, 4.0], math.inf),
        ([3.0, 4.0], [3.0, math.inf], math.inf),
        ([3.0, 4.5, -math.inf, math.nan], [3.0, 4.0, -math.inf, math.nan], 0.1),
    ],
)
def test_relative_error(result, exact, error):
    assert relative_error(torch.tensor(result), torch.tensor(exact)) == pytest.approx(error)


def test_twice_eagers_error_passes():
    assert find_fault(torch.tensor([3.0, 4.5]), EAGER, EXACT) is None


@pytest.mark.parametrize(
    ("output", "complaint"),
    [
        (torch.tensor([3.0, 4.51]), "has error"),
        (torch.tensor([3.0, math.nan]), "has error inf"),
        (EXACT.bfloat16(), "is torch.bfloat16"),
        (EAGER[None], "has shape"),
        ((EAGER, EAGER), "2 results"),
    ],
)
def test_faults_are_found(output, complaint):
    assert complaint in find_fault(output, EAGER, EXACT)


def test_an_overflow_in_eager_does_not_excuse_one():
    overflowed = torch.tensor([3.0, math.inf])
    assert find_fault(overflowed, overflowed, EXACT)


def time_with_fake_clock(costs):
    """Return the samples, and the order of the calls."""
    log = []
    fakes = {name: lambda name=name: log.append(name) for name in costs}
    return time_interleaved(fakes, 1.0, lambda: sum(costs[name] for name in log)), "".join(log)


def test_contenders_take_turns():
    samples, order = time_with_fake_clock({"a": 0.125, "b": 0.25})
    assert order == "aabb" + "bbaa" + "aabb"
    assert samples == {"a": [0.125] * 6, "b": [0.25] * 6}


def measure_with(monkeypatch, stand_ins, mode="inference"):
    """Measure a small model, with functions of it in place of the compilers."""

    def compile_(contender, model, settings):
        return stand_ins.get(contender.engine, lambda model: model)(model)

    monkeypatch.setattr(calls, "_compile", compile_)
    torch.manual_seed(0)
    workload = Workload(nn.Linear(16, 16), (torch.randn(4, 16),), torch.sum)
    return measure(workload, Settings(mode=mode, seconds=0))


def wrong_after_first_call(model):
    scales = iter([1.0])
    return lambda x: model(x) * next(scales, 1.1)


def broken(model):
    raise RuntimeError("no kernel")


@pytest.mark.parametrize("stand_in", [wrong_after_first_call, broken])
def test_a_failing_ampc_gets_no_time(monkeypatch, stand_in):
    row = measure_with(monkeypatch, {"ampc": stand_in})
    assert ampc_failed(row)
    assert row["ampc"].best is None
    assert row["eager-autocast"].best > 0


def test_only_a_peer_far_behind_another_is_timed_once(monkeypatch):
    # In the order of their starts: those under autocast, and then the others.
    seconds = iter([9.0, 2.0, 0.1, 30.0, 1.0, 4.0])

    def start(call):
        return compile_time.Start([call()], 0.0, next(seconds))

    monkeypatch.setattr("bench.measure.start", start)
    row = measure_with(monkeypatch, {})
    once = {name: outcome.best for name, outcome in row.items() if outcome.samples == 1}
    assert once == {"eager-autocast": 9.0, "inductor-f32": 4.0}


def test_a_wrong_gradient_gets_no_time(monkeypatch):
    def with_wrong_gradient(model):
        model.bias.register_hook(lambda gradient: gradient * 1.1)
        return model

    row = measure_with(monkeypatch, {"ampc": with_wrong_gradient}, "training")
    assert "result 1 has error" in row["ampc"].fault
    assert row["inductor-autocast"].fault is None


def test_peak_memory_counts_what_a_call_frees_again():
    def call():
        torch.ones(2**22)

    for _ in range(2):
        assert peak_bytes(call, "cpu") == pytest.approx(2**24, rel=0.1)


def test_a_peer_that_raises_is_shown(monkeypatch):
    row = measure_with(monkeypatch, {"inductor": broken})
    assert not ampc_failed(row)
    assert report.time_line("w", row).count("raised") == 2
    summary = "\n".join(report.summary(Results({"w": row})))
    assert "w, Inductor autocast raised RuntimeError: no kernel" in summary


def test_means_are_geometric_and_leave_out_missing_times():
    def row(f32, autocast):
        times = {"eager-f32": f32, "eager-autocast": autocast, "ampc": 1.0}
        return {name: Outcome(best=best) for name, best in times.items()}

    rows = {"a": row(2.0, None), "b": row(8.0, 0.5)}
    assert mean_speedup(rows, ["eager-f32"]) == (pytest.approx(4.0), 2)
    settings = Settings(contenders=tuple(rows["a"]))
    means = json.loads(report.as_json({"training": Results(rows)}, describe_machine(), settings))
    means = means["training"]["mean_speedup"]
    assert means["eager-autocast"] == {"ratio": pytest.approx(0.5), "workloads": 1}
    assert means["fastest"] == {"ratio": pytest.approx(1.0), "workloads": 2}


@pytest.mark.parametrize(
    ("mode", "count", "matmuls"), [("inference", 24, 1), ("inference", 1, 1), ("training", 24, 3)]
)
def test_kernels_are_rated_by_their_flops_and_bytes(monkeypatch, mode, count, matmuls):
    monkeypatch.setattr(floors, "peak_flops", lambda *_: 1e6)
    x = torch.randn(count, 32, requires_grad=True)
    workload, settings = Workload(nn.Linear(32, 40), (x,), torch.sum), Settings(mode=mode)
    kernels = floors.rate_kernels(calls.make_call(CONTENDERS["ampc"], workload, settings), settings)
    flops = matmuls * 2 * count * 32 * 40
    assert sum(x["flops"] for x in kernels) == flops
    assert sum(x["bytes"] for x in kernels) >= 4 * count * 32 + 2 * 32 * 40 + 2 * count * 40
    rows = {"w": {"ampc": Outcome(kernels=kernels)}}
    assert figures.floors(rows).rows["w"][1] == f"{flops / 1e3:.2f}"


def test_compile_time_leaves_out_dynamo_and_the_call(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(compile_time, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def spend(seconds):
        now[0] += seconds

    @torch.compiler.assume_constant_result
    def while_capturing():
        spend(1000)

    def backend(graph, _):
        spend(100)
        costs = iter([11, 1])  # The first call compiles some more.
        return lambda *inputs: spend(next(costs)) or graph(*inputs)

    compiled = torch.compile(lambda x: while_capturing() or x + 1, backend=backend, fullgraph=True)
    started = compile_time.start(lambda: compiled(EAGER))
    assert (now[0], started.compile_time, started.second_call) == (1112, 110, 1)


def save_run(path, mode, results, cpu="<cpu>"):
    contenders = tuple(next(iter(results.workloads.values())))
    machine = dataclasses.replace(describe_machine(), cpu=cpu)
    path.write_text(report.as_json({mode: results}, machine, Settings(contenders)))
    return str(path)


def test_a_published_line_comes_from_one_run(tmp_path, capsys):
    cold = {"inductor-autocast": Outcome(0.009, compile_time=6), "ampc": Outcome(1, compile_time=1)}
    kept = {
        "eager-f32": Outcome(0.008),
        "inductor-autocast": Outcome(0.003),
        "ampc": Outcome(0.002, compile_time=2, second_compile_time=0.5),
    }
    faster = kept | {"ampc": Outcome(0.0005)}
    first = save_run(tmp_path / "1", "training", Results({"mlp": cold}))
    second = save_run(tmp_path / "2", "training", Results({"mlp": kept, "vit": faster, "x": kept}))
    assert publish.main([first, second, "--chart", str(tmp_path / "chart.svg")]) == 0
    printed, others = capsys.readouterr().out.split("other models")
    assert "| `mlp` | 8.00 | 3.00 | 2.00 | 1.50 |" in printed
    assert "| `mlp` | 6.00 | 1.00 | 6.00 |" in printed
    assert "| `mlp` | 2.00 | 0.50 | 4.00 |" in printed
    assert "| Speed-up over the fastest peer | 3.00 (1.50 to 6.00) |" in printed
    assert "`x`" in others
    drawn = "\n".join(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()).split()
    assert {"<cpu>,", "mlp", "1.50", "3.00"} <= set(drawn)


def test_probes_and_stand_ins_are_published(tmp_path, capsys):
    row = {"inductor-f32": Outcome(40e-6, compile_time=9), "ampc": Outcome(10e-6, compile_time=3)}
    deep = {"ampc": Outcome(compile_time=12)}
    results = Results({"mlp": row}, {"one_op": row, "4_layers": row, "40_layers": deep})
    assert publish.main([save_run(tmp_path / "run.json", "inference", results)]) == 0
    printed = capsys.readouterr().out
    assert "| `mlp` | (f) 9.00 | 3.00 | 3.00 |" in printed
    assert "- (f) Inductor in float32" in printed
    assert "| `one_op` | 10.0 | (f) 40.0 | 0.25 |" in printed
    assert "| Compile time of ten times the layers | 4.00 |" in printed


def test_a_headline_names_the_workloads_that_it_leaves_out(tmp_path, capsys):
    right = {"eager-f32": Outcome(2), "ampc": Outcome(1)}
    results = Results({"mlp": right, "vit": right | {"ampc": Outcome(fault="wrong")}})
    assert publish.main([save_run(tmp_path / "run.json", "inference", results)]) == 0
    assert "| Speed-up over the fastest peer | 2.00, without `vit` |" in capsys.readouterr().out


def test_runs_of_two_machines_are_not_mixed(tmp_path, capsys):
    results = Results({"mlp": {"ampc": Outcome(1)}})
    with pytest.raises(SystemExit):
        publish.main([save_run(tmp_path / cpu, "inference", results, cpu) for cpu in "AB"])
    assert "it is from B" in capsys.readouterr().err


def test_inductors_compile_time_counts_only_with_an_empty_cache(monkeypatch, tmp_path):
    def compile_(workload, settings):
        Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).mkdir(parents=True, exist_ok=True)
        return {name: Outcome(compile_time=1) for name in settings.contenders}

    def compile_times(name, mode):
        path, settings = tmp_path / "run.json", Settings(("inductor-autocast", "ampc"))
        assert run.run([name], [mode], settings, tmp_path, path=path) == 0
        row = json.loads(path.read_text())[mode]["workloads"][name]["contenders"]
        return [outcome["compile_time"] for outcome in row.values()]

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "")
    monkeypatch.setattr(run, "measure", compile_)
    monkeypatch.setattr(run, "warm_up_compilers", lambda _: None)
    monkeypatch.setattr(run, "find_inductor_isa", lambda: "avx2")
    assert compile_times("mlp", "inference") == compile_times("mlp", "training") == [1, 1]
    assert compile_times("mlp", "inference") == [None, 1]


def test_a_scaler_that_does_nothing_is_wrong(monkeypatch):
    monkeypatch.setattr(scaler, "time_interleaved", lambda calls, _: {x: [1.0] for x in calls})
    assert scaler.measure_unscaling(64, seconds=0).is_right
    monkeypatch.setattr(ampc.GradScaler, "unscale_", lambda *_: None)
    assert "WRONG" in "".join(report.scaler_table([scaler.measure_unscaling(64, seconds=0)]).text())


def test_it_refuses_a_scalar_inductor():
    result = subprocess.run(
        [sys.executable, "-m", "bench", "mlp"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "CXX": "false"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert "no vector instruction set" in result.stderr


def test_census_counts_a_fusion_that_only_casts_as_a_cast():
    mlir = """
    func.func @main(%x: tensor<4xf32>, %w: tensor<4xf32>) -> tensor<4xbf16> {
      %0 = "amp.constant"() {value = 2 : i64} : () -> i64
      %1 = "amp.reshape"(%x) {shape = [4]} : (tensor<4xf32>) -> tensor<4xf32>
      %2 = "amp.cast"(%w) {inserted, prologue} : (tensor<4xf32>) -> tensor<4xbf16>
      %3 = "amp.fusion"(%1) ({
      ^bb0(%a: tensor<4xf32>):
        %b = "amp.cast"(%a) : (tensor<4xf32>) -> tensor<4xbf16>
        "amp.yield"(%b) : (tensor<4xbf16>) -> ()
      }) : (tensor<4xf32>) -> tensor<4xbf16>
      %4 = "amp.fusion"(%x, %3) ({
      ^bb0(%a: tensor<4xf32>, %b: tensor<4xbf16>):
        %c = "amp.cast"(%a) : (tensor<4xf32>) -> tensor<4xbf16>
        %d = "amp.add"(%b, %c) : (tensor<4xbf16>, tensor<4xbf16>) -> tensor<4xbf16>
        "amp.yield"(%d) : (tensor<4xbf16>) -> ()
      }) : (tensor<4xf32>, tensor<4xbf16>) -> tensor<4xbf16>
      return %4 : tensor<4xbf16>
    }
    """
    assert take_census(mlir) == Census(kernels=2, casts=1, prologue=1)
