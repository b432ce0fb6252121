// FusedAttention and its gradient where cuDNN does not take them: in float32, with a cache, or
// with masks that it lacks. The kernel reads each operand where it lies, in its own type.
#include "runtime/cuda/attention.h"

#include <algorithm>
#include <cmath>

#include "builder/scope.h"
#include "ir/axes.h"
#include "ops/nn/fused_attention.h"
#include "patterns/fusion/fused_ops.h"
#include "runtime/cuda/dnn.h"

namespace plait::cuda {
namespace {

using namespace attention;

// The inputs of cuda.AttentionGrad after the gradient of y.
enum { Output = OutputGrad + 1, Weightings };

void attention_shape(ShapeContext& c) {
  const auto operand = [&](int i) { return ordered(c.shape(i), c.attrs(), kOrders[i]); };
  if (c.has_input(OutputGrad)) {
    const std::array shapes = gradient_shapes(c, operand(Q), operand(K), operand(V));
    for (const int i : {DQ, DK, DV}) {
      c.set_shape(i, permuted(shapes[i], kSwap));
      c.set_dtype(i, c.attrs()[attr::dtype]);
    }
    return;
  }
  const Dims y = output_shape(c, operand(Q), operand(K), operand(V));
  c.set_shape(0, permuted(y, kSwap));
  c.set_dtype(0, c.attrs()[attr::dtype]);
  c.set_shape(1, {y[0], y[1] * y[2], 2});
}

kernels::Matrices matrices_of(const Tensor& x, const Ints& order) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  Ints strides = strides_of(shape);
  for (int axis = 0; axis < 4; ++axis) strides[axis] *= shape[axis] != 1;
  return {array_of(x), strides[order[0]], strides[order[1]], strides[order[2]], strides[order[3]]};
}

// Few queries, as in decoding, would leave most of the device idle. So they share out the keys.
int parts_for(const kernels::Attention& a) {
  constexpr int64_t kEnoughBlocks = 256, kFewestKeys = 64, kMostParts = 32;
  const int64_t blocks = a.heads() * kernels::blocks_for(a.rows());
  return static_cast<int>(
      std::clamp<int64_t>(std::min(kEnoughBlocks / blocks, a.keys / kFewestKeys), 1, kMostParts));
}

void attention_kernel(KernelContext& c) {
  const Attributes& attrs = c.attrs();
  const bool is_gradient = c.has_input(OutputGrad);
  const auto order_of = [&](int i) {
    return i <= V ? attrs.ints_or(kOrders[i], first_axes(4)) : first_axes(4);
  };
  const auto operand = [&](int i) {
    return c.has_input(i) ? matrices_of(c.input(i), order_of(i)) : kernels::Matrices{};
  };
  const Tensor& y = is_gradient ? c.input(Output) : c.output(0);
  const Shape k = permuted(c.input(K).shape(), order_of(K));
  const int64_t key_heads = attrs[attr::grouped] ? k[1] : y.dim(2);
  require(std::max(y.dim(1) * y.dim(2), k[2]) <= INT32_MAX / 2,
          "on CUDA, attention takes at most {} queries and keys", INT32_MAX / 2);
  kernels::Attention a{
      .q = operand(Q),
      .k = operand(K),
      .v = operand(V),
      .bias = operand(Bias),
      .keep = operand(Keep),
      .offsets = operand(Offsets),
      .lengths = operand(Lengths),
      .sink = operand(Sink),
      .y = matrices_of(y, kSwap),
      .samples = y.dim(0),
      .key_heads = key_heads,
      .sharing = static_cast<int>(y.dim(2) / key_heads),
      .queries = static_cast<int>(y.dim(1)),
      .keys = static_cast<int>(k[2]),
      .depth = static_cast<int>(k[3]),
      .value_depth = static_cast<int>(y.dim(3)),
      .window = std::min<int64_t>(attrs[attr::local_window_size], INT64_MAX / 4),
      .scale = static_cast<float>(value_or(attrs, attr::scale, 1 / std::sqrt(k[3]))),
      .fill = static_cast<float>(attrs[attr::fill]),
      .softcap = static_cast<float>(attrs[attr::softcap]),
      .nan_to_zero = attrs[attr::nan_to_zero],
      .masked_to_zero = attrs[attr::masked_to_zero],
      .is_exact = attrs[attr::is_exact],
      .is_gradient = is_gradient};
  const auto floats = [&](int64_t for_each_row) {
    return temporary(DType::Float32, {a.heads(), a.rows(), for_each_row}).data<float>();
  };
  a.weightings = static_cast<kernels::Attention::Weighting*>(
      address(is_gradient ? c.input(Weightings) : c.output(1), 0));
  if (is_gradient) {
    a.dy = matrices_of(c.input(OutputGrad), kSwap);
    a.dq = matrices_of(c.output(DQ), kSwap);
    a.dk = matrices_of(c.output(DK), kSwap);
    a.dv = matrices_of(c.output(DV), kSwap);
    a.means = floats(1);
  } else if (a.parts = parts_for(a); a.parts > 1) {
    a.partials = floats(a.parts * a.partial_size());
  }
  launch(a);
}

bool is_readable(DType dtype) {
  return dtype == DType::Float32 || dtype == DType::Float16 || dtype == DType::BFloat16;
}

bool kernel_takes(const NodeRef& node) {
  const auto is_head = [&](int i) {
    const Dim depth = node.input(i).dim(-1);
    return depth.is_constant() && depth.value() > 0 && depth.value() <= kernels::kDeepestHead &&
           depth.value() % 4 == 0;
  };
  const auto is_for_each_sample = [&](int i) {
    return !node.input(i) || node.input(i).rank() < 3 || node.input(i).dim(-3) == 1;
  };
  return is_readable(node.output().dtype()) && node.output().rank() <= 4 && is_head(K) &&
         is_head(V) && is_for_each_sample(Offsets) && is_for_each_sample(Lengths) &&
         node.output_count() <= DSink;
}

Value with_rank(Builder& b, const Value& x, int rank) {
  if (x.rank() == rank) return x;
  const Ints axes = first_axes(std::abs(x.rank() - rank));
  return x.rank() < rank ? b.unsqueeze(x, axes) : b.squeeze(x, axes);
}

Replacement lower(Rewriter& b, const NodeRef& node, Precision precision) {
  static const Op forward = Op(op::cuda::Attention).shape(attention_shape);
  static const Op backward = Op(op::cuda::AttentionGrad).shape(attention_shape);
  if (!kernel_takes(node)) return std::nullopt;
  const DType given = node.output().dtype();
  const bool is_wide = given == DType::Float32;
  const DType dtype = is_wide && precision == Precision::BFloat16 ? DType::BFloat16 : given;
  Attributes attrs = node.attrs();
  attrs.set(attr::dtype, dtype).set(attr::is_exact, is_wide && precision == Precision::Float32);
  std::vector<Value> inputs = node.inputs();
  inputs.resize(OutputGrad);
  for (const int i : {Q, K, V}) inputs[i] = with_rank(b, inputs[i], 4);
  const auto restored = [&](const Value& x) {
    return with_rank(b, b.transpose(as_type(b, x, given), kSwap), node.output().rank());
  };

  // For the gradient, this merges with the forward pass's own node.
  const Results outputs = Scope::of(b).add(forward, inputs, attrs, {.outputs = 2});
  if (node.is(op::FusedAttention)) return restored(outputs[0]);
  const Value dy = b.transpose(with_rank(b, node.input(OutputGrad), 4), kSwap);
  inputs.insert(inputs.end(), {dy, outputs[0], outputs[1]});
  Results gradients = Scope::of(b).add(backward, inputs, attrs, {.outputs = 3});
  for (Value& gradient : gradients) gradient = restored(gradient);
  return gradients;
}

// Takes in Transposes, and Casts that only widen.
Replacement read_in_place(Rewriter& b, const NodeRef& node) {
  std::vector<Value> inputs = node.inputs();
  Attributes attrs = node.attrs();
  for (const int i : {Q, K, V, OutputGrad}) {
    if (!node.input(i)) continue;
    const std::optional<NodeRef> cast = producer(inputs[i], op::Cast);
    if (cast && inputs[i].dtype() == DType::Float32 && is_readable(cast->input(0).dtype())) {
      inputs[i] = cast->input(0);
    } else if (i <= V) {
      inputs[i] = absorb_transpose(inputs[i], attrs, kOrders[i], 1).value_or(inputs[i]);
    }
  }
  if (inputs == node.inputs()) return std::nullopt;
  return Scope::of(b).add(op_of(node), inputs, attrs, {node.output_count(), node_of(node).name});
}

}  // namespace

void add_attention(Rules& rules, Precision precision) {
  add_self_attention(rules, precision);
  rules.fusions.push_back(
      {"fast-attention",
       {op::FusedAttention, op::FusedAttentionGrad},
       [precision](Rewriter& b, const NodeRef& node) { return lower(b, node, precision); }});
  const Pattern in_place = {
      "transposes-as-views", {op::cuda::Attention, op::cuda::AttentionGrad}, read_in_place};
  rules.fusions.push_back(in_place);
  rules.adaptations.push_back(in_place);
  add_aligned(rules, op::cuda::Attention, attention_kernel);
  add_aligned(rules, op::cuda::AttentionGrad, attention_kernel);
}

}  // namespace plait::cuda
