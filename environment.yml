# What building and running plait needs. environment-test.yml is installed on top of it.
channels: [conda-forge, nodefaults]
dependencies:
  - gxx=14
  - cmake
  - ninja
  - ccache
  - mold
  - patchelf
  - libonnx=1.22
  - libprotobuf
  - eigen=5
  # LLVM's OpenMP runtime in place of GNU's, which hangs in the child of a fork
  - _openmp_mutex * *_llvm
  - libhwy=1.4
  - cli11
  # The release that PyTorch is built against, so that adding it changes nothing here
  - fmt=12.1
  - nlohmann_json
  - pcre2
  - zlib
  - libzip
  - utfcpp
  - libutf8proc
  # For its header alone, which plait's implementation of ONNX Runtime's C API is built against
  - onnxruntime-cpp >=1.24 *_cpu
  # ImageDecoder loads these on demand
  - libjpeg-turbo
  - libpng
  - libtiff
  - libwebp-base
  - openjpeg
  # Distributed training loads this on demand
  - openmpi=5
  # The Python package
  - python=3.11
  - nanobind
  - numpy
  - ml_dtypes
