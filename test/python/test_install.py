"""`cmake --install`, and C programs built against what it installs."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from installed import (
    ROOT,
    SYSTEM,
    assert_self_contained,
    attempt,
    declared,
    dynamic_entries,
    exported,
    needed,
    run,
)

EXAMPLE = ROOT / "examples/c"
RUNTIME_HEADERS = ["include/ampc/runtime.h", "include/ampc/scaler.h"]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]

MODEL = """
func.func @main(%x: tensor<?x?x8xf32> {amp.name = "x", amp.dims = ["batch", "length", 8]},
                %w: tensor<20x8xf32> {amp.param = "w"})
    -> (tensor<?x?x20xf32> {amp.name = "logits"}) {
  %y = "amp.linear"(%x, %w) : (tensor<?x?x8xf32>, tensor<20x8xf32>) -> tensor<?x?x20xf32>
  return %y : tensor<?x?x20xf32>
}
"""

# Sums of products of such small whole numbers are exact in every type.
WEIGHT = np.random.default_rng(0).integers(-5, 6, (20, 8)).astype(np.float32)
X = np.random.default_rng(1).integers(-5, 6, (2, 3, 8)).astype(np.float32)


def system_tool(name):
    return shutil.which(name, path=SYSTEM["PATH"]) or pytest.skip(f"the system has no {name}")


def pkg_config(prefix, *arguments):
    variables = {**SYSTEM, "PKG_CONFIG_LIBDIR": str(prefix / "lib/pkgconfig")}
    return shlex.split(run(system_tool("pkg-config"), *arguments, env=variables))


def configure_as_user(source, build, prefix):
    return attempt(
        shutil.which("cmake"),
        *("-S", source, "-B", build, "-GNinja", f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}"),
        *(f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_COMPILER={system_tool('cc')}"),
        env=SYSTEM,
    )


def build_as_user(source, build, prefix):
    result = configure_as_user(source, build, prefix)
    assert result.returncode == 0, result.stderr
    run(shutil.which("cmake"), "--build", build, env=SYSTEM)


def write_project(directory, commands):
    header = "cmake_minimum_required(VERSION 3.16)\nproject(user C)\n"
    (directory / "CMakeLists.txt").write_text(header + commands)


def compile_model(prefix, directory, dtype):
    (directory / "model.mlir").write_text(MODEL)
    safetensors.numpy.save_file({"w": WEIGHT}, directory / "model.safetensors")
    run(prefix / "bin/ampc", "compile", "model.mlir", "--dtype", dtype, cwd=directory, env=SYSTEM)
    return directory / "model.ampc"


def predictions(output):
    """The (index, value) pairs of each row that the example printed."""
    return {
        row: [(int(index), float(value)) for index, value in re.findall(r"(\d+) \((.*?)\)", top)]
        for row, top in re.findall(r"^logits(\[.*\]):(.*)", output, re.MULTILINE)
    }


def assert_predicts(program, model, variables=SYSTEM):
    X.tofile(model.with_name("x.bin"))
    output = run(program, model, "batch=2", model.with_name("x.bin"), env=variables)
    assert predictions(output) == {
        f"[{sample}, 2]": [(i, logits[i]) for i in np.argsort(-logits, kind="stable")[:5]]
        for sample, logits in enumerate(X[:, -1] @ WEIGHT.T)
    }
    return output


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The build under test, installed and then moved."""
    directory = tmp_path_factory.mktemp("install")
    build = Path(shutil.which("ampc")).parents[1]
    run("cmake", "--install", build, "--strip", "--prefix", directory / "first")
    return (directory / "first").rename(directory / "moved")


@pytest.fixture(scope="module")
def model(prefix, tmp_path_factory):
    return compile_model(prefix, tmp_path_factory.mktemp("model"), "f32")


@pytest.fixture(scope="module")
def example(prefix, tmp_path_factory):
    build = tmp_path_factory.mktemp("example")
    build_as_user(EXAMPLE, build, prefix)
    return build / "predict"


def test_installation_is_self_contained(prefix):
    assert_self_contained(prefix)


def test_runtime_needs_only_openmp(prefix):
    library = prefix / "lib/libampc_runtime.so"
    assert needed(library) == {"libgomp.so.1"}
    assert dynamic_entries(library, "SONAME") == ["libampc_runtime.so.0"]
    code_bytes = re.search(r"^\.text\s+(\d+)", run("size", "-A", library), re.MULTILINE)[1]
    assert int(code_bytes) < 300_000  # No part of LLVM is that small.


@pytest.mark.parametrize("name", ["libampc_runtime.so", "libampc_runtime.a"])
def test_runtime_exports_its_header(prefix, name):
    assert exported(prefix / "lib" / name) == declared(*RUNTIME_HEADERS)


def test_compiler_exports_nothing_of_llvm(prefix):
    headers = [
        "include/ampc/compiler.h",
        "include/ampc/analysis.h",
        "include/ampc/pass.h",
        *RUNTIME_HEADERS,
        "runtime/scaler/binding.h",
        "runtime/launch.h",
        "runtime/transfer.h",
        "lib/numerics/check.h",
        "lib/api/policy.h",
        "lib/api/training.h",
        "lib/module/analysis.h",
        "lib/module/interrupt.h",
    ]
    assert exported(prefix / "lib/libampc.so") == declared(*headers)


@pytest.mark.parametrize(
    ("dtype", "name"), [("f32", "float32"), ("bf16", "bfloat16"), ("f16", "float16")]
)
def test_example_through_cmake(prefix, example, tmp_path, dtype, name):
    output = assert_predicts(example, compile_model(prefix, tmp_path, dtype))
    assert output.splitlines()[:2] == [
        "input x: float32[batch, length, 8]",
        f"result logits: {name}[batch, length, 20]",
    ]


def test_example_makes_up_inputs(example, model):
    output = run(example, model, "batch=3", env=SYSTEM)
    assert list(predictions(output)) == ["[0, 0]", "[1, 0]", "[2, 0]"]
    assert len({tuple(top) for top in predictions(output).values()}) == 3
    assert run(example, model, "batch=3", env=SYSTEM) == output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x.bin"], "cannot tell both batch and length; give batch=N"),
        (["batch=4", "x.bin"], "x.bin has 192 bytes, but x takes a multiple of 128"),
        (["batch=1", "length=1", "x.bin"], "x.bin has 192 bytes, but x takes 32"),
        (["batch=two"], "batch must be a size, not 'two'"),
        (["size=2"], "no input has a dynamic size 'size'"),
        (["batch=2", "x.bin", "x.bin"], "the model has no input for x.bin"),
        (["absent.bin"], "cannot read absent.bin"),
    ],
)
def test_example_refuses(example, model, tmp_path, arguments, message):
    X.tofile(tmp_path / "x.bin")
    result = attempt(example, model, *arguments, cwd=tmp_path, env=SYSTEM)
    assert result.returncode == 1
    assert message in result.stderr


def test_example_through_pkg_config(prefix, model, tmp_path):
    flags = pkg_config(prefix, "--cflags", "--libs", "ampc-runtime")
    command = [system_tool("cc"), "-std=c99", *STRICT, EXAMPLE / "predict.c", *flags, "-lm"]
    run(*command, "-o", tmp_path / "predict", env=SYSTEM)
    assert_predicts(tmp_path / "predict", model, {"LD_LIBRARY_PATH": str(prefix / "lib")})


def test_static_runtime(prefix, model, tmp_path):
    write_project(
        tmp_path,
        f"""find_package(ampc REQUIRED)
        add_executable(predict "{EXAMPLE}/predict.c")
        target_link_libraries(predict ampc::runtime_static)""",
    )
    build_as_user(tmp_path, tmp_path / "build", prefix)
    assert needed(tmp_path / "build/predict") == {"libgomp.so.1"}
    assert_predicts(tmp_path / "build/predict", model)


def test_compiler_from_cpp(prefix, tmp_path):
    (tmp_path / "main.cpp").write_text("""
        #include <ampc/compiler.h>
        #include <ampc/scaler.h>
        #include <cstdio>
        int main() {
          ampc_session_options options = AMPC_SESSION_OPTIONS_INIT;
          ampc_module *module;
          if (ampc_module_parse("a.mlir", "?", 1, nullptr, &module) == AMPC_INVALID_INPUT)
            std::puts(ampc_last_error());
          ampc_scaler_state state = AMPC_SCALER_STATE_INIT;
          ampc_scaler_device device = AMPC_SCALER_DEVICE_INIT;
          return options.threads + (ampc_scaler_update(&state, &device) != AMPC_INVALID_INPUT);
        }""")
    flags = pkg_config(prefix, "--cflags", "--libs", "ampc")
    run(system_tool("c++"), "-std=c++11", *STRICT, "main.cpp", *flags, cwd=tmp_path, env=SYSTEM)
    output = run(tmp_path / "a.out", env={"LD_LIBRARY_PATH": str(prefix / "lib")})
    assert output.startswith("a.mlir:1:1: error:")


@pytest.mark.parametrize("language", ["c", "c++"])
def test_pass_plugin(prefix, tmp_path, language):
    example = ROOT / "examples/pass"
    source, standard = example / "grappler.c", "-std=c99"
    if language == "c++":
        source, standard = tmp_path / "plugin.cpp", "-std=c++11"
        source.write_text("""
            #include <ampc/pass.h>
            static void run(ampc_function *f, const char *) { ampc_fail(f, nullptr, "from C++"); }
            AMPC_PLUGIN({"grappler", "", run});""")
    flags = [standard, *STRICT, "-shared", "-fPIC", "-fvisibility=hidden", f"-I{prefix}/include"]
    compiler = system_tool("cc" if language == "c" else "c++")
    run(compiler, *flags, source, "-o", tmp_path / "pass.so", env=SYSTEM)
    command = ["opt", example / "model.mlir", "--load-pass", "./pass.so", "--grappler"]
    result = attempt(prefix / "bin/ampc", *command, cwd=tmp_path, env=SYSTEM)
    if language == "c":
        assert result.stdout.count("xbf16>) -> tensor<?x64xbf16>") == 5, result.stderr
    else:
        assert "error: --grappler: from C++" in result.stderr


def test_compiler_through_cmake(prefix, model, tmp_path):
    write_project(
        tmp_path,
        f"""find_package(ampc REQUIRED COMPONENTS compiler)
        add_custom_command(OUTPUT model.ampc
          COMMAND ampc::ampc compile "{model.with_suffix(".mlir")}" -o model.ampc)
        add_executable(predict "{EXAMPLE}/predict.c" model.ampc)
        target_link_libraries(predict ampc::compiler m)""",
    )
    build_as_user(tmp_path, tmp_path / "build", prefix)
    assert_predicts(tmp_path / "build/predict", tmp_path / "build/model.ampc")


def test_runtime_builds_without_llvm(prefix, model, tmp_path):
    build, alone = tmp_path / "build", tmp_path / "alone"
    options = ["-DAMPC_BUILD_COMPILER=OFF", "-DLLVM_CONFIG=/absent", "-DCMAKE_BUILD_TYPE=Debug"]
    options += [f"-DCMAKE_C_COMPILER={system_tool('cc')}", f"-DDLPACK_INCLUDE_DIR={prefix}/include"]
    run("cmake", "-S", ROOT, "-B", build, "-GNinja", *options)
    run("cmake", "--build", build)
    run("cmake", "--install", build, "--strip", "--prefix", alone)
    assert_self_contained(alone)
    build_as_user(EXAMPLE, tmp_path / "example", alone)
    assert_predicts(tmp_path / "example/predict", model)

    write_project(tmp_path, "find_package(ampc REQUIRED COMPONENTS compiler)")
    result = configure_as_user(tmp_path, tmp_path / "user", alone)
    assert "This installation of ampc has no 'compiler'" in result.stderr
