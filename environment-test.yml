# Installed on top of environment.yml for tests, linters and benchmarks.
channels: [conda-forge, nodefaults]
dependencies:
  - catch2=3
  - onnx=1.22
  - pytest
  - pytest-xdist
  - hypothesis
  - clang-tools=22
  # clang-tidy takes the compiler's own headers, such as stddef.h, from here
  - clang-22
  - ruff
  - mypy
  - pip
  - matplotlib-base
  # What users put beside plait: pyarrow reads Parquet corpora, and mpi4py shares MPI with it
  - pyarrow-core
  - libparquet
  - mpi4py
  - pandas
  - jinja2
  # Peers: oracles in tests and contestants in benchmarks, never needed by the product
  - onnxruntime
  - onednn 3.13.* omp*
  - pytorch-cpu
  - torchvision
  - transformers
  - timm
  - onnxscript
  - tokenizers
  - safetensors
  - scikit-learn
  - skl2onnx
  - scipy
  - pillow
