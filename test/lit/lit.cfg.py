"""Configures lit. ampc, FileCheck, not, split-file and mlir-opt must be on PATH."""

import os
import sys
from pathlib import Path

import lit.formats

config, lit_config = globals()["config"], globals()["lit_config"]
here = Path(__file__).parent

config.name = "ampc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.test_source_root = str(here)
config.test_exec_root = lit_config.params.get("exec_root", str(here.parents[1] / "build/lit"))
passed = ["PATH", "LD_LIBRARY_PATH", "KMP_TOPOLOGY_METHOD"]
passed += ["AMPC_CUBLASLT_LIBRARY", "AMPC_CUDNN_LIBRARY"]
config.environment.update({name: os.environ[name] for name in passed if name in os.environ})
config.environment["AMPC_CACHE_MB"] = "0"

python = f'"{sys.executable}"'
root = here.parents[1]
compiler = os.environ.get("CC", "cc")
strict = "-std=c99 -Wall -Wextra -Wpedantic -Werror"
config.substitutions += [
    ("%cc-plugin", f'"{compiler}" {strict} -shared -fPIC -I"{root / "include"}"'),
    ("%examples", f'"{root / "examples"}"'),
    ("%each-fails", f'{python} "{here / "each_fails.py"}"'),
    ("%exits-with", f'{python} "{here / "exits_with.py"}"'),
    ("%python", python),
]
