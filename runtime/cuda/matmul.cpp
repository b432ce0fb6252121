// Matrix products: of floats on cuBLAS, which reads transposed operands in place.
#include <cublas_v2.h>

#include <algorithm>

#include "builder/replay.h"
#include "builder/scope.h"
#include "ops/tensor/indices.h"
#include "ops/tensor/strided_copy.h"
#include "patterns/fusion/elementwise.h"
#include "patterns/fusion/epilogue.h"
#include "patterns/fusion/matmul.h"
#include "patterns/op_handles.h"
#include "runtime/cuda/axes.h"
#include "runtime/cuda/map_program.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

// What NVIDIA recommends for Hopper. With its own, cuBLAS allocates nothing in a recording.
constexpr size_t kWorkspaceBytes = size_t{32} << 20;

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

// The order swaps the last two axes, or does nothing.
bool is_transposed(const Attributes& attrs, std::string_view order) {
  return attrs.has(order) && !std::ranges::is_sorted(attrs.ints(order));
}

// A stack of products [rows, depth] @ [depth, columns].
struct Products {
  explicit Products(const KernelContext& c)
      : transposes_a(is_transposed(c.attrs(), attr::a_order)),
        transposes_b(is_transposed(c.attrs(), attr::b_order)),
        alpha(c.attrs().has(attr::alpha) ? c.attrs()[attr::alpha] : 1) {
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
  double alpha;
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
      Tensor({2}, {p.alpha, 0.0}).astype(is_double ? DType::Float64 : DType::Float32);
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

// cuBLAS gives the sums, and one pass over them the whole epilogue.
Kernel fused_kernel(const NodeRef& node, bool tf32) {
  return [tf32, epilogue = epilogue_program(node)](KernelContext& c) {
    multiply(c, tf32);
    if (!epilogue) return;
    const auto addend = [&](int i) { return c.has_input(i) ? c.input(i) : Tensor(); };
    run_program(*epilogue, {c.output(), Tensor(), addend(Bias), addend(Residual)}, c.output());
  };
}

// What a float32 value was cast from, if that is a 16-bit float.
Value half_source(const Value& value) {
  const std::optional<NodeRef> cast = producer(value, op::Cast);
  if (!cast || value.dtype() != DType::Float32) return {};
  const DType dtype = cast->input(0).dtype();
  return dtype == DType::Float16 || dtype == DType::BFloat16 ? cast->input(0) : Value();
}

// Takes in Casts of both operands from one 16-bit type: their products are exact in float32, which
// is what cuBLAS sums in.
Replacement read_halves_in_place(Rewriter& b, const NodeRef& node) {
  std::vector<Value> inputs = node.inputs();
  for (const int i : {Left, Right}) inputs[i] = half_source(inputs[i]);
  if (!inputs[Left] || !inputs[Right] || inputs[Left].dtype() != inputs[Right].dtype())
    return std::nullopt;
  return Scope::of(b).add(op_of(node), inputs,
                          Attributes(node.attrs()).set(attr::dtype, DType::Float32));
}

// The product's result, with its epilogue as a node of its own; empty if it has none.
Value with_epilogue_apart(Builder& b, const NodeRef& product) {
  const std::optional<MapProgram> epilogue = epilogue_program(product);
  if (!epilogue) return {};
  Attributes attrs;
  for (const auto& [name, attribute] : product.attrs()) {
    if (name != attr::activation && name != attr::function_floats) attrs.set(name, attribute);
  }
  std::vector<Value> inputs = product.inputs();
  inputs[0] = Scope::of(b).add(op_of(product), {inputs[Left], inputs[Right]}, attrs,
                               {.name = node_of(product).name});
  return add_program(b, *epilogue, inputs, {"Epilogue"});
}

// Next to a chain of element-wise ops, an epilogue joins that, and so needs no pass of its own.
Replacement join_epilogue_to_chain(Rewriter& b, const NodeRef& node) {
  if (node.is(op::fused::MatMul)) {
    const std::optional<NodeRef> chain = chained_producer(b, node.input(Residual), node);
    if (!chain || !is_fusable(*chain, kTarget)) return std::nullopt;
    return with_epilogue_apart(b, node);
  }
  for (int i = 0; i < node.input_count(); ++i) {
    const std::optional<NodeRef> product = chained_producer(b, node.input(i), node);
    if (!product || !product->is(op::fused::MatMul) || !is_fusable(node, kTarget)) continue;
    std::vector<Value> inputs = node.inputs();
    const Value apart = with_epilogue_apart(b, *product);
    if (!apart) continue;
    std::ranges::replace(inputs, node.input(i), apart);
    return copy_node(b, node_of(node), inputs);
  }
  return std::nullopt;
}

}  // namespace

const FusionTarget kTarget{.runs = fits_kernel,
                           .multiplies = [](DType dtype) { return cublas_type(dtype).has_value(); },
                           .permutes_batches = false,
                           .leaves_sizes = true};

void add_matmul(Rules& rules, bool tf32) {
  const std::string fused = op::fused::MatMul;
  rules.add(op::MatMul, [tf32](KernelContext& c) { multiply(c, tf32); });
  rules.add_maker(fused, [tf32](const NodeRef& node, auto&) { return fused_kernel(node, tf32); });
  add_matmul_patterns(rules.fusions, kTarget);
  add_epilogue_patterns(rules.fusions);
  rules.fusions.push_back({"transposes-as-views", {fused}, read_halves_in_place});
  Pattern joining = elementwise_fusion(kTarget);
  joining.ops.push_back(fused);
  joining.rewrite = join_epilogue_to_chain;
  rules.closing.push_back(joining);
}

}  // namespace plait::cuda
