// cuBLAS and cuBLASLt. Matrices are column-major: element (i, j) lies at i + j * ld.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "handles.h"
#include "operands.h"
#include "streams.h"

namespace cuda_emulator {
namespace {

struct Context {
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

Handles<cublasHandle_t, Context, CUBLAS_STATUS_NOT_INITIALIZED> contexts;

template <class Body>
cublasStatus_t cublas_call(const Body& body) {
  return library_call(CUBLAS_STATUS_EXECUTION_FAILED, body);
}

Real real_of(cudaDataType type) {
  if (type == CUDA_R_16F) return Real::Half;
  if (type == CUDA_R_16BF) return Real::Bfloat16;
  if (type == CUDA_R_8I) return Real::Int8;
  if (type == CUDA_R_32I) return Real::Int32;
  if (type == CUDA_R_32F) return Real::Float;
  require(type == CUDA_R_64F, CUBLAS_STATUS_NOT_SUPPORTED, "the type {} is not emulated",
          int{type});
  return Real::Double;
}

// A batch of matrices. `rows` and `columns` are those after any transposition.
struct Matrices {
  const char* name;
  const void* data;
  Real type;
  bool transposed;
  int64_t rows, columns, ld, stride;

  int64_t stored_rows() const { return transposed ? columns : rows; }
  int64_t stored_columns() const { return transposed ? rows : columns; }
  /// From the first element of one matrix to its last.
  int64_t span() const {
    return rows == 0 || columns == 0 ? 0 : (stored_columns() - 1) * ld + stored_rows();
  }

  char* at(int64_t batch) const {
    return static_cast<char*>(const_cast<void*>(data)) + batch * stride * size_of(type);
  }
  Operand operand(int64_t batch) const { return {name, at(batch), span() * size_of(type)}; }

  void check() const {
    require(rows >= 0 && columns >= 0, CUBLAS_STATUS_INVALID_VALUE, "{} has a negative size", name);
    require(ld >= std::max<int64_t>(1, stored_rows()), CUBLAS_STATUS_INVALID_VALUE,
            "{} has {} rows as it is stored, but a leading dimension of {}", name, stored_rows(),
            ld);
  }

  /// Column-major, without gaps.
  std::vector<double> packed(int64_t batch) const {
    const std::vector<double> stored = load(type, at(batch), span());
    std::vector<double> result(rows * columns);
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) {
        result[i + j * rows] = stored[transposed ? j + i * ld : i + j * ld];
      }
    }
    return result;
  }
};

// The rows of the documented table that are emulated.
void check_types(Real a, Real b, Real c, cublasComputeType_t compute) {
  if (compute == CUBLAS_COMPUTE_32I && a == Real::Int8 && b == a && c == Real::Int32) return;
  const bool narrow = a == Real::Half || a == Real::Bfloat16;
  bool supported = a == b && (c == a || (narrow && c == Real::Float));
  if (compute == CUBLAS_COMPUTE_64F) {
    supported &= a == Real::Double;
  } else if (compute == CUBLAS_COMPUTE_32F_FAST_TF32) {
    supported &= a == Real::Float;
  } else {
    supported &= (narrow || a == Real::Float) &&
                 (compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC);
  }
  require(supported, CUBLAS_STATUS_NOT_SUPPORTED,
          "the compute type {} does not go with the types of A, B and C", int{compute});
}

// `finish` may change each column of sums before it is stored.
void multiply(const Matrices& a, const Matrices& b, const Matrices& c, int64_t batch, Blend blend,
              bool tf32,
              const std::function<void(int64_t, std::vector<double>&)>& finish = nullptr) {
  check_operands({a.operand(batch), b.operand(batch)}, {c.operand(batch)});
  std::vector<double> left = a.packed(batch), right = b.packed(batch), sums(c.rows);
  if (tf32) {
    round_to_tf32(left);
    round_to_tf32(right);
  }
  for (int64_t j = 0; j < c.columns; ++j) {
    std::ranges::fill(sums, 0);
    for (int64_t k = 0; k < a.columns; ++k) {
      const double factor = right[k + j * b.rows], *column = &left[k * a.rows];
      for (int64_t i = 0; i < c.rows; ++i) sums[i] += column[i] * factor;
    }
    if (finish) finish(j, sums);
    blend.store(c.type, sums.data(), c.rows, c.at(batch) + j * c.ld * size_of(c.type));
  }
}

// What lies in cuBLASLt's opaque descriptors.

struct Product {
  cublasComputeType_t compute;
  cublasOperation_t op_a = CUBLAS_OP_N, op_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Layout {
  cudaDataType type;
  int64_t rows, columns, ld;

  Matrices at(const char* name, const void* data, cublasOperation_t op = CUBLAS_OP_N) const {
    const bool is_t = op != CUBLAS_OP_N;
    return {name, data, real_of(type), is_t, is_t ? columns : rows, is_t ? rows : columns, ld, 0};
  }
};

struct Preference {
  /// The least that the operands are promised to have.
  uint32_t alignment = 256;
};

template <class T>
T& inside(const void* opaque) {
  return *static_cast<T*>(const_cast<void*>(opaque));
}

template <class T>
void set_attribute(T& attribute, const void* value, size_t bytes) {
  require(bytes == sizeof(T), CUBLAS_STATUS_INVALID_VALUE, "the attribute has {} bytes, got {}",
          sizeof(T), bytes);
  std::memcpy(static_cast<void*>(&attribute), value, bytes);
}

double activated(double x, cublasLtEpilogue_t epilogue) {
  if (epilogue & CUBLASLT_EPILOGUE_RELU) return std::max(x, 0.0);
  if (!(epilogue & CUBLASLT_EPILOGUE_GELU)) return x;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

}  // namespace
}  // namespace cuda_emulator

using namespace cuda_emulator;

const char* cublasGetStatusString(cublasStatus_t status) {
  return reason_for(status);
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return cublas_call([&] {
    require_no_capture("cublasCreate");
    *handle = contexts.add();
  });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return cublas_call([&] {
    require_no_capture("cublasDestroy");
    contexts.remove(handle);
    spoil_captures();
    synchronize_device();
  });
}

// This also gives up the caller's workspace.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return cublas_call([&] { contexts[handle] = {stream, contexts[handle].math}; });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  return cublas_call([&] {
    require(uintptr_t(workspace) % 256 == 0, CUBLAS_STATUS_INVALID_VALUE,
            "the workspace must be aligned to 256 bytes");
    contexts[handle].workspace = workspace;
    contexts[handle].workspace_bytes = bytes;
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return cublas_call([&] { contexts[handle].math = mode; });
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int64_t m, int64_t n,
    int64_t k, const void* alpha, const void* a_data, cudaDataType a_type, int64_t lda,
    long long a_stride, const void* b_data, cudaDataType b_type, int64_t ldb, long long b_stride,
    const void* beta, void* c_data, cudaDataType c_type, int64_t ldc, long long c_stride,
    int64_t batches, cublasComputeType_t compute, cublasGemmAlgo_t) {
  return cublas_call([&] {
    const Context context = contexts[handle];
    const Matrices a{"A", a_data, real_of(a_type), op_a != CUBLAS_OP_N, m, k, lda, a_stride};
    const Matrices b{"B", b_data, real_of(b_type), op_b != CUBLAS_OP_N, k, n, ldb, b_stride};
    const Matrices c{"C", c_data, real_of(c_type), false, m, n, ldc, c_stride};
    for (const Matrices& matrices : {a, b, c}) matrices.check();
    check_types(a.type, b.type, c.type, compute);
    const bool is_regular = a.transposed && !b.transposed && lda % 4 == 0 && ldb % 4 == 0 &&
                            m % 4 == 0 && (uintptr_t(a_data) | uintptr_t(b_data)) % 16 == 0;
    require(a.type != Real::Int8 || is_regular, CUBLAS_STATUS_NOT_SUPPORTED,
            "bytes need A transposed and B not, sizes that are multiples of 4, and aligned data");
    require(batches >= 0, CUBLAS_STATUS_INVALID_VALUE, "the batch count is {}", batches);
    if (m == 0 || n == 0 || batches == 0) return;
    const bool interleaved = c_stride >= m && c_stride * (batches - 1) + m <= ldc;
    require(batches == 1 || c_stride >= c.span() || interleaved, CUBLAS_STATUS_INVALID_VALUE,
            "the matrices of C overlap");
    const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
                      (compute == CUBLAS_COMPUTE_32F && a.type == Real::Float &&
                       (context.math & 0xF) == CUBLAS_TF32_TENSOR_OP_MATH);
    enqueue(context.stream, [=, blend = Blend(c.type, alpha, beta)] {
      check_operands({}, {{"the workspace", context.workspace, context.workspace_bytes}});
      spoil_workspace(context.workspace, std::min<size_t>(context.workspace_bytes, 4096));
      for (int64_t batch = 0; batch < batches; ++batch) multiply(a, b, c, batch, blend, tf32);
    });
  });
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t product, size_t,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
  return cublas_call([&] {
    require(scale == CUDA_R_32F, CUBLAS_STATUS_NOT_SUPPORTED, "only float factors are emulated");
    inside<Product>(product) = {compute};
  });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return cublas_call([&] {
    auto& product = inside<Product>(opaque);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return set_attribute(product.op_a, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) return set_attribute(product.op_b, value, bytes);
    if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE)
      return set_attribute(product.epilogue, value, bytes);
    require(attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER, CUBLAS_STATUS_NOT_SUPPORTED,
            "the attribute {} is not emulated", int{attribute});
    set_attribute(product.bias, value, bytes);
  });
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t ld) {
  return cublas_call([&] { inside<Layout>(layout) = {type, int64_t(rows), int64_t(columns), ld}; });
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t) {
  return cublas_call([&] { inside<Preference>(preference) = {}; });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return cublas_call([&] {
    if (attribute == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES)
      set_attribute(inside<Preference>(preference).alignment, value, bytes);
  });
}

// As may happen on a GPU, some shapes have no algorithm: here, those with one row in D.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* count) {
  return cublas_call([&] {
    *count = 0;
    require(inside<Layout>(d).rows > 1, CUBLAS_STATUS_NOT_SUPPORTED, "there is no algorithm");
    inside<Preference>(&results[(*count)++].algo) = inside<Preference>(preference);
  });
}

// D = activation(alpha * A B + beta * C + bias), where the bias has D's type and one for each row.
cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t opaque,
                              const void* alpha, const void* a_data,
                              cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                              cublasLtMatrixLayout_t c_layout, void* d_data,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  return cublas_call([&] {
    contexts.share(reinterpret_cast<cublasHandle_t>(handle));
    const Product product = inside<Product>(opaque);
    const Matrices a = inside<Layout>(a_layout).at("A", a_data, product.op_a);
    const Matrices b = inside<Layout>(b_layout).at("B", b_data, product.op_b);
    const Matrices c = inside<Layout>(c_layout).at("C", c_data);
    const Matrices d = inside<Layout>(d_layout).at("D", d_data);
    for (const Matrices& matrix : {a, b, c, d}) {
      matrix.check();
      require(uintptr_t(matrix.data) % inside<Preference>(algorithm).alignment == 0,
              CUBLAS_STATUS_NOT_SUPPORTED, "{} is less aligned than was promised", matrix.name);
    }
    check_types(a.type, b.type, d.type, product.compute);
    require(a.columns == b.rows && a.rows == d.rows && b.columns == d.columns && c.type == d.type,
            CUBLAS_STATUS_INVALID_VALUE, "the layouts do not fit together");
    enqueue(stream, [=, factors = Blend(Real::Float, alpha, beta)] {
      spoil_workspace(workspace, std::min<size_t>(workspace_bytes, 4096));
      std::vector<double> bias(d.rows), addend(d.rows * d.columns);
      if (product.epilogue & CUBLASLT_EPILOGUE_BIAS) {
        check_operands({{"the bias", product.bias, d.rows * size_of(d.type)}}, {d.operand(0)});
        bias = load(d.type, product.bias, d.rows);
      }
      if (factors.beta != 0) {
        check_operands({c.operand(0)}, {});
        addend = c.packed(0);
      }
      multiply(a, b, d, 0, {}, product.compute == CUBLAS_COMPUTE_32F_FAST_TF32,
               [&](int64_t j, std::vector<double>& sums) {
                 for (int64_t i = 0; i < d.rows; ++i) {
                   const double sum =
                       factors.alpha * sums[i] + factors.beta * addend[i + j * d.rows];
                   sums[i] = activated(sum + bias[i], product.epilogue);
                 }
               });
    });
  });
}
