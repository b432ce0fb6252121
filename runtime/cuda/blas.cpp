// cuBLAS is column-major, so it sees each matrix transposed, and computes y^T = b^T a^T.
#include "runtime/cuda/blas.h"

#include <cublasLt.h>
#include <cublas_v2.h>

#include "runtime/cuda/handles.h"

namespace plait::cuda {
namespace {

// What NVIDIA recommends for Hopper. With its own, cuBLAS allocates nothing in a recording.
constexpr size_t kWorkspaceBytes = size_t{32} << 20;
constexpr uint32_t kAlignment = 16;

void check_cublas(cublasStatus_t status, std::string_view call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("{} failed: {}", call, cublasGetStatusString(status));
}

struct Blas {
  Blas() {
    check_cublas(cublasCreate(&handle), "cublasCreate");
    // Partial sums of 16-bit products stay in float32 too.
    check_cublas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
                 "cublasSetMathMode");
  }

  /// A handle of cuBLAS serves as one of cuBLASLt.
  cublasLtHandle_t light() const { return reinterpret_cast<cublasLtHandle_t>(handle); }

  std::shared_ptr<void> workspace = allocate_device(kWorkspaceBytes);
  cublasHandle_t handle = nullptr;
};

const Blas& blas() {
  Queue& queue = *Queue::current();
  if (!queue.cublas) {
    const std::shared_ptr<Blas> borrowed = borrow_handle<Blas>();
    check_cublas(cublasSetStream(borrowed->handle, queue.cuda_stream()), "cublasSetStream");
    check_cublas(cublasSetWorkspace(borrowed->handle, borrowed->workspace.get(), kWorkspaceBytes),
                 "cublasSetWorkspace");
    queue.cublas = borrowed;
  }
  return *static_cast<const Blas*>(queue.cublas.get());
}

cudaDataType cublas_type(DType dtype) {
  if (dtype == DType::Int8) return CUDA_R_8I;
  if (dtype == DType::Int32) return CUDA_R_32I;
  if (dtype == DType::Float16) return CUDA_R_16F;
  if (dtype == DType::BFloat16) return CUDA_R_16BF;
  return dtype == DType::Float64 ? CUDA_R_64F : CUDA_R_32F;
}

DType sum_type(DType operands) {
  if (operands == DType::Int8) return DType::Int32;
  return operands == DType::Float64 ? operands : DType::Float32;
}

cublasComputeType_t compute_type(DType operands, bool tf32) {
  if (operands == DType::Int8) return CUBLAS_COMPUTE_32I;
  if (operands == DType::Float64) return CUBLAS_COMPUTE_64F;
  return tf32 && operands == DType::Float32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

cublasOperation_t operation(bool transposes) {
  return transposes ? CUBLAS_OP_T : CUBLAS_OP_N;
}

bool is_given(const Tensor& tensor) {
  return tensor.kind() == Kind::Tensor;
}

cublasLtEpilogue_t epilogue_for(MapOp activation, bool has_bias) {
  if (activation == MapOp::Relu)
    return has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  if (activation == MapOp::GeluTanh)
    return has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

}  // namespace

bool cublas_has(DType dtype) {
  return dtype == DType::Float32 || dtype == DType::Float64 || dtype == DType::Float16 ||
         dtype == DType::BFloat16;
}

void multiply_on_cublas(const Products& p, const Tensor& a, const Tensor& b, Tensor& y, bool tf32) {
  const cudaDataType operands = cublas_type(a.dtype());
  const Tensor factors = Tensor({2}, {p.alpha, 0.0}).astype(sum_type(a.dtype()));
  int64_t done = 0;
  const auto multiply_some = [&](const kernels::Walk& walk, const Ints& offsets) {
    check_cublas(
        cublasGemmStridedBatchedEx_64(
            blas().handle, operation(p.transposes_b), operation(p.transposes_a), p.columns, p.rows,
            p.depth, address(factors, 0), address(b, offsets[1]), operands,
            p.transposes_b ? p.depth : p.columns, walk.strides[0][1], address(a, offsets[0]),
            operands, p.transposes_a ? p.rows : p.depth, walk.strides[0][0], address(factors, 1),
            address(y, done), cublas_type(y.dtype()), p.columns, p.rows * p.columns, walk.count,
            compute_type(a.dtype(), tf32), CUBLAS_GEMM_DEFAULT),
        "cublasGemmStridedBatchedEx");
    done += walk.count * p.rows * p.columns;
  };
  p.batch.for_each_walk(multiply_some, /*most_axes=*/1);
}

struct FusedProduct::Plan {
  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    check_cublas(cublasLtMatmulDescSetAttribute(&product, attribute, &value, sizeof(value)),
                 "cublasLtMatmulDescSetAttribute");
  }

  cublasLtMatmulDescOpaque_t product;
  cublasLtMatrixLayoutOpaque_t a, b, y;
  cublasLtMatmulHeuristicResult_t choice;
  float alpha;
};

bool FusedProduct::applies(MapOp activation) {
  return activation == MapOp::Relu || activation == MapOp::GeluTanh;
}

FusedProduct::FusedProduct(const Products& p, const Operands& operands, MapOp activation, bool tf32)
    : plan_(std::make_shared<Plan>()) {
  Plan& plan = *plan_;
  plan.alpha = static_cast<float>(p.alpha);
  check_cublas(
      cublasLtMatmulDescInit(&plan.product, compute_type(operands.a.dtype(), tf32), CUDA_R_32F),
      "cublasLtMatmulDescInit");
  plan.set(CUBLASLT_MATMUL_DESC_TRANSA, operation(p.transposes_b));
  plan.set(CUBLASLT_MATMUL_DESC_TRANSB, operation(p.transposes_a));
  plan.set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_for(activation, is_given(operands.bias)));
  const auto describe = [](auto& layout, const Tensor& x, int64_t rows, int64_t columns,
                           bool is_t) {
    if (is_t) std::swap(rows, columns);
    check_cublas(cublasLtMatrixLayoutInit(&layout, cublas_type(x.dtype()), columns, rows, columns),
                 "cublasLtMatrixLayoutInit");
  };
  describe(plan.a, operands.a, p.rows, p.depth, p.transposes_a);
  describe(plan.b, operands.b, p.depth, p.columns, p.transposes_b);
  describe(plan.y, operands.y, p.rows, p.columns, false);

  cublasLtMatmulPreferenceOpaque_t preference;
  check_cublas(cublasLtMatmulPreferenceInit(&preference), "cublasLtMatmulPreferenceInit");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_cublas(
        cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)),
        "cublasLtMatmulPreferenceSetAttribute");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    prefer(operand, kAlignment);
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(blas().light(), &plan.product, &plan.b, &plan.a, &plan.y,
                                     &plan.y, &preference, 1, &plan.choice, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_cublas(status, "cublasLtMatmulAlgoGetHeuristic");
  if (found == 0) plan_.reset();
}

bool FusedProduct::run(const Operands& operands) const {
  const auto& [a, b, bias, residual, y] = operands;
  for (const Tensor* x : {&a, &b, &bias, &residual, &y}) {
    if (is_given(*x) && reinterpret_cast<uintptr_t>(x->raw()) % kAlignment != 0) return false;
  }
  if (!plan_) return false;
  Plan& plan = *plan_;
  if (is_given(bias)) plan.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.raw());
  const float beta = is_given(residual) ? 1 : 0;
  check_cublas(cublasLtMatmul(blas().light(), &plan.product, &plan.alpha, b.raw(), &plan.b, a.raw(),
                              &plan.a, &beta, (is_given(residual) ? residual : y).raw(), &plan.y,
                              address(y, 0), &plan.y, &plan.choice.algo, blas().workspace.get(),
                              kWorkspaceBytes, Queue::current()->cuda_stream()),
               "cublasLtMatmul");
  return true;
}

}  // namespace plait::cuda
