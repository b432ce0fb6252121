// Matrix products: of floats on cuBLAS, which reads transposed operands in place.
#include "patterns/fusion/matmul.h"

#include <algorithm>

#include "builder/scope.h"
#include "ops/tensor/indices.h"
#include "ops/tensor/strided_copy.h"
#include "patterns/fusion/epilogue.h"
#include "patterns/matching.h"
#include "patterns/op_handles.h"
#include "runtime/cuda/blas.h"
#include "runtime/cuda/epilogue.h"
#include "runtime/cuda/map_program.h"

namespace plait::cuda {
namespace {

// The order swaps the last two axes, or does nothing.
bool is_transposed(const Attributes& attrs, std::string_view order) {
  return attrs.has(order) && !std::ranges::is_sorted(attrs.ints(order));
}

// Against a single matrix, a whole batch of rows is one tall matrix.
bool is_single_product(int a_rank, int b_rank, const Attributes& attrs) {
  return b_rank <= 2 && (a_rank <= 2 || !is_transposed(attrs, attr::a_order));
}

Products products_of(const KernelContext& c) {
  const Tensor &a = c.input(Left), &b = c.input(Right);
  Products p{.transposes_a = is_transposed(c.attrs(), attr::a_order),
             .transposes_b = is_transposed(c.attrs(), attr::b_order),
             .alpha = c.attrs().has(attr::alpha) ? c.attrs()[attr::alpha] : 1};
  p.depth = a.dim(p.transposes_a ? -2 : -1);
  p.columns = b.rank() > 1 ? b.dim(p.transposes_b ? -2 : -1) : 1;
  p.rows = c.output().size() / p.columns;
  if (is_single_product(a.rank(), b.rank(), c.attrs())) return p;
  p.rows = a.rank() > 1 ? a.dim(p.transposes_a ? -1 : -2) : 1;
  const auto batch_of = [](const Shape& shape) {
    return Shape(shape.begin(), shape.end() - std::min<size_t>(shape.size(), 2));
  };
  const Shape batches[] = {batch_of(a.shape()), batch_of(b.shape())};
  const Shape whole = to_shape(broadcast(to_dims(batches[0]), to_dims(batches[1])));
  p.batch = Axes::broadcasting(whole, batches, {p.rows * p.depth, p.depth * p.columns});
  return p;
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
  const Products products = products_of(c);
  const Tensor &a = c.input(Left), &b = c.input(Right);
  Tensor& y = c.output();
  if (products.depth == 0) return fill(y, zero_of(y.dtype()));
  if (!is_float(y.dtype())) return multiply_integers(products, a, b, y);
  if (cublas_has(y.dtype())) return multiply_on_cublas(products, a, b, y, tf32);
  write_as(y, DType::Float32, [&](Tensor& wide) {
    multiply_on_cublas(products, cast(a, DType::Float32), cast(b, DType::Float32), wide, tf32);
  });
}

bool multiply_with_epilogue(KernelContext& c, bool tf32) {
  const FusedProduct::Operands operands{c.input(Left), c.input(Right), optional_input(c, Bias),
                                        optional_input(c, Residual), c.output()};
  const MapOp activation = activation_kind(c.attrs());
  const bool is_plain = activation == MapOp::Copy;
  if ((is_plain ? c.input_count() <= Bias : !FusedProduct::applies(activation)) ||
      !is_single_product(operands.a.rank(), operands.b.rank(), c.attrs()) || operands.a.size() == 0)
    return false;
  const auto plan = [&] { return FusedProduct(products_of(c), operands, activation, tf32); };
  return state_for_shapes<FusedProduct>(c, plan).run(operands);
}

// cuBLASLt's activations are approximate, so exact float32 leaves them to an element-wise kernel.
Replacement keep_what_cublas_applies(Rewriter& b, const NodeRef& node, bool tf32) {
  if (!is_single_product(node.input(Left).rank(), node.input(Right).rank(), node.attrs()))
    return split_epilogue(b, node, /*addends_too=*/true);
  if (tf32 && FusedProduct::applies(activation_kind(node.attrs()))) return std::nullopt;
  return split_epilogue(b, node, /*addends_too=*/false);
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

// Transpose(a @ b) -> b^T @ a^T, as the gradient of a weight that is stored transposed has it.
Replacement write_transposed(Rewriter& b, const NodeRef& transpose) {
  const std::optional<NodeRef> product = b.sole_producer(transpose.input(0), op::fused::MatMul);
  if (!product || product->input_count() > Bias || product->attrs().has(attr::activation) ||
      product->output().rank() != 2 || permutation_of(transpose) != Ints{1, 0})
    return std::nullopt;
  const auto flipped = [&](std::string_view order) {
    return is_transposed(product->attrs(), order) ? Ints{0, 1} : Ints{1, 0};
  };
  Attributes attrs = product->attrs();
  attrs.set(attr::a_order, flipped(attr::b_order)).set(attr::b_order, flipped(attr::a_order));
  return Scope::of(b).add(op_of(*product), {product->input(Right), product->input(Left)}, attrs);
}

}  // namespace

const FusionTarget kTarget{
    .runs = fits_kernel, .multiplies = cublas_has, .permutes_batches = false, .leaves_sizes = true};

void add_matmul(Rules& rules, bool tf32) {
  rules.add(op::MatMul, [tf32](KernelContext& c) { multiply(c, tf32); });
  rules.add(op::fused::MatMul, [tf32](KernelContext& c) {
    if (multiply_with_epilogue(c, tf32)) return;
    multiply(c, tf32);
    apply_epilogue(c);
  });
  add_matmul_patterns(rules.fusions, kTarget);
  add_epilogue_patterns(rules.fusions);
  rules.fusions.push_back({"transposes-as-views", {op::fused::MatMul}, read_halves_in_place});
  rules.fusions.push_back({"transposes-as-views", {op::Transpose}, write_transposed});
  rules.adaptations.push_back(
      {kSplitEpilogue, {op::fused::MatMul}, [tf32](Rewriter& b, const NodeRef& node) {
         return keep_what_cublas_applies(b, node, tf32);
       }});
}

}  // namespace plait::cuda
