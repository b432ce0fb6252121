// Matrix products: of floats on cuBLAS, which reads transposed operands in place.
#include <cublas_v2.h>

#include <algorithm>

#include "builder/scope.h"
#include "ir/axes.h"
#include "ir/shape_context.h"
#include "ops/tensor/indices.h"
#include "ops/tensor/strided_copy.h"
#include "plait/op/shape_context.h"
#include "runtime/cuda/axes.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

// What NVIDIA recommends for Hopper. With its own, cuBLAS allocates nothing in a recording.
constexpr size_t kWorkspaceBytes = size_t{32} << 20;
constexpr const char* kTransposes[] = {"transpose_a", "transpose_b"};

void check_cublas(cublasStatus_t status, std::string_view call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("{} failed: {}", call, cublasGetStatusString(status));
}

cublasHandle_t cublas() {
  Queue& queue = *Queue::current();
  if (queue.cublas) return static_cast<cublasHandle_t>(queue.cublas.get());
  const std::shared_ptr<void> workspace = allocate_device(kWorkspaceBytes);
  cublasHandle_t handle = nullptr;
  check_cublas(cublasCreate(&handle), "cublasCreate");
  const std::shared_ptr<void> owner(handle, [workspace](cublasHandle_t each) {
    const cublasStatus_t status = cublasDestroy(each);
    if (status != CUBLAS_STATUS_SUCCESS)
      report_release("cublasDestroy", cublasGetStatusString(status));
  });
  check_cublas(cublasSetStream(handle, queue.cuda_stream()), "cublasSetStream");
  check_cublas(cublasSetWorkspace(handle, workspace.get(), kWorkspaceBytes), "cublasSetWorkspace");
  // Partial sums of 16-bit products stay in float32 too.
  check_cublas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
               "cublasSetMathMode");
  queue.cublas = owner;
  return handle;
}

std::optional<cudaDataType> cublas_type(DType dtype) {
  if (dtype == DType::Float32) return CUDA_R_32F;
  if (dtype == DType::Float64) return CUDA_R_64F;
  if (dtype == DType::Float16) return CUDA_R_16F;
  if (dtype == DType::BFloat16) return CUDA_R_16BF;
  return std::nullopt;
}

bool is_transposed(const Attributes& attrs, int operand) {
  return attrs.has(kTransposes[operand]) && attrs.flag(kTransposes[operand]);
}

// A stack of products [rows, depth] @ [depth, columns].
struct Products {
  explicit Products(const KernelContext& c)
      : transposes_a(is_transposed(c.attrs(), 0)), transposes_b(is_transposed(c.attrs(), 1)) {
    const Tensor &a = c.input(0), &b = c.input(1);
    depth = a.dim(transposes_a ? -2 : -1);
    columns = b.rank() > 1 ? b.dim(transposes_b ? -2 : -1) : 1;
    // Against a single matrix, the whole batch of `a` is one tall matrix.
    rows = c.output().size() / columns;
    if (b.rank() <= 2 && !transposes_a) return;
    rows = a.rank() > 1 ? a.dim(transposes_a ? -1 : -2) : 1;
    const auto batch_of = [](const Shape& shape) {
      return Shape(shape.begin(), shape.end() - std::min<size_t>(shape.size(), 2));
    };
    const Shape batches[] = {batch_of(a.shape()), batch_of(b.shape())};
    const Shape whole = to_shape(broadcast(to_dims(batches[0]), to_dims(batches[1])));
    batch = Axes::broadcasting(whole, batches, {rows * depth, depth * columns});
  }

  bool transposes_a, transposes_b;
  int64_t rows, depth, columns;
  Axes batch{2};
};

// cuBLAS is column-major, so it sees each matrix transposed, and computes y^T = b^T a^T.
void multiply_floats(const Products& p, const Tensor& a, const Tensor& b, Tensor& y, bool tf32) {
  const cudaDataType operands = *cublas_type(a.dtype());
  const bool is_double = a.dtype() == DType::Float64;
  cublasComputeType_t compute = is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
  if (tf32 && a.dtype() == DType::Float32) compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  const Tensor factors =
      Tensor({2}, {1.0, 0.0}).astype(is_double ? DType::Float64 : DType::Float32);
  const auto operation = [](bool transposes) { return transposes ? CUBLAS_OP_T : CUBLAS_OP_N; };

  int64_t done = 0;
  const auto multiply_some = [&](const kernels::Walk& walk, const Ints& offsets) {
    check_cublas(
        cublasGemmStridedBatchedEx_64(
            cublas(), operation(p.transposes_b), operation(p.transposes_a), p.columns, p.rows,
            p.depth, address(factors, 0), address(b, offsets[1]), operands,
            p.transposes_b ? p.depth : p.columns, walk.strides[0][1], address(a, offsets[0]),
            operands, p.transposes_a ? p.rows : p.depth, walk.strides[0][0], address(factors, 1),
            address(y, done), *cublas_type(y.dtype()), p.columns, p.rows * p.columns, walk.count,
            compute, CUBLAS_GEMM_DEFAULT),
        "cublasGemmStridedBatchedEx");
    done += walk.count * p.rows * p.columns;
  };
  p.batch.for_each_walk(multiply_some, /*most_axes=*/1);
}

void multiply_integers(const Products& p, const Tensor& a, const Tensor& b, Tensor& y) {
  const kernels::Type type = array_of(y).type;
  int64_t done = 0;
  p.batch.for_each_walk([&](const kernels::Walk& walk, const Ints& offsets) {
    launch(kernels::MultiplyIntegers{{address(a, offsets[0]), type},
                                     {address(b, offsets[1]), type},
                                     {address(y, done), type},
                                     walk,
                                     p.rows,
                                     p.depth,
                                     p.columns});
    done += walk.count * p.rows * p.columns;
  });
}

void multiply(KernelContext& c, bool tf32) {
  const Products products(c);
  const Tensor &a = c.input(0), &b = c.input(1);
  Tensor& y = c.output();
  if (products.depth == 0) return fill(y, zero_of(y.dtype()));
  if (!is_float(y.dtype())) return multiply_integers(products, a, b, y);
  if (cublas_type(y.dtype())) return multiply_floats(products, a, b, y, tf32);
  write_as(y, DType::Float32, [&](Tensor& wide) {
    multiply_floats(products, cast(a, DType::Float32), cast(b, DType::Float32), wide, tf32);
  });
}

// cuda.MatMul

void product_shape(ShapeContext& c) {
  c.set_dtype(0, c.attrs().dtype("dtype"));
  Fact operands[] = {Fact(c.dtype(0), c.shape(0)), Fact(c.dtype(1), c.shape(1))};
  for (int i = 0; i < 2; ++i) {
    Dims& shape = *operands[i].shape;
    if (is_transposed(c.attrs(), i)) std::swap(shape.end()[-1], shape.end()[-2]);
  }
  const Fact* pointers[] = {&operands[0], &operands[1]};
  ShapeCall plain(c.attrs(), pointers, 0, {&c.output(), 1});
  registry().get("MatMul").shape_rule(plain);
}

// The result has the operands' type, or is float32 for 16-bit ones.
const Op& product_op() {
  static const Op op = Op("cuda.MatMul<float>(a, b; transpose_a: bool, transpose_b: bool, "
                          "dtype: dtype) -> y[float]")
                           .shape(product_shape);
  return op;
}

bool swaps_last_axes(const NodeRef& transpose) {
  const int rank = transpose.output().rank();
  if (rank < 2) return false;
  Ints swap = first_axes(rank);
  std::swap(swap[rank - 1], swap[rank - 2]);
  return transpose.attrs().ints_or("perm", {1, 0}) == swap;
}

// What a float32 value was cast from, if that is a 16-bit float.
Value half_source(const Value& value) {
  const std::optional<NodeRef> cast = producer(value, "Cast");
  if (!cast || value.dtype() != DType::Float32) return {};
  const DType dtype = cast->input(0).dtype();
  return dtype == DType::Float16 || dtype == DType::BFloat16 ? cast->input(0) : Value();
}

// Takes in the Transposes before a product, and Casts of both operands from one 16-bit type: their
// products are exact in float32, which is what cuBLAS sums in.
Replacement read_operands_in_place(Rewriter& b, const NodeRef& node) {
  if (!cublas_type(node.output().dtype())) return std::nullopt;
  std::vector<Value> inputs = node.inputs();
  Attributes attrs{{"dtype", node.output().dtype()}};
  for (int i = 0; i < 2; ++i) {
    const std::optional<NodeRef> transpose = producer(inputs[i], "Transpose");
    const bool absorbs = transpose && swaps_last_axes(*transpose);
    if (absorbs) inputs[i] = transpose->input(0);
    attrs.set(kTransposes[i], is_transposed(node.attrs(), i) != absorbs);
  }
  const Value left = half_source(inputs[0]), right = half_source(inputs[1]);
  if (left && right && left.dtype() == right.dtype()) inputs = {left, right};
  if (inputs == node.inputs()) return std::nullopt;
  return Scope::of(b).add(product_op(), inputs, attrs);
}

}  // namespace

void add_matmul(Rules& rules) {
  const Strings ops{"MatMul", product_op().name()};
  for (const std::string& op : ops)
    rules.add(op, [tf32 = rules.settings.tf32](KernelContext& c) { multiply(c, tf32); });
  rules.fusions.push_back({"transposes-as-views", ops, read_operands_in_place});
}

}  // namespace plait::cuda
