# The development environment. `./dev` creates it on first use and again when this file changes.
name: ampc
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The compiler
  - mlir=21.1.8
  - llvmdev=21.1.8
  - dlpack
  - jansson
  - zlib
  - zstd
  - c-compiler
  - cxx-compiler
  - cmake
  - ninja
  - mold
  - scikit-build-core
  # The CUDA back end. None of it needs a GPU.
  - cuda-version=13.2
  - cuda-cudart-dev
  - cuda-crt-dev_linux-64
  - cuda-nvrtc-dev
  - libcublas-dev
  - libcudnn-dev
  - cuda-cuobjdump
  - cuda-nvdisasm
  # The front end, and the models that it is measured on
  - python=3.12
  - pip
  - pytorch 2.13.* cpu_mkl*
  - numpy
  - safetensors
  - torchvision
  - transformers
  - timm
  - accelerate
  - lightning
  - scikit-learn
  # Tests and lint
  - llvm-tools=21.1.8
  - clang-tools=21.1.8
  - clang-21=21.1.8 # libFuzzer, and the compiler headers that clang-tidy needs.
  - cmocka
  - lit
  - pytest
  - pytest-xdist
  - ruff
  - mypy
  - pip:
      - expecttest # PyTorch's operator suite imports it, and conda-forge lacks it.
