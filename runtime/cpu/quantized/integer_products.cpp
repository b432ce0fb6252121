// The rewrites that give 8-bit products to fused.MatMul and cpu.Conv.
#include <algorithm>
#include <cmath>

#include "builder/scope.h"
#include "ir/axes.h"
#include "ops/nn/window.h"
#include "patterns/fusion/epilogue.h"
#include "patterns/fusion/matmul.h"
#include "patterns/matching.h"
#include "runtime/cpu/convolution/convolution.h"
#include "runtime/cpu/convolution/integer_depthwise.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/matrices.h"

namespace plait::cpu {
namespace {

enum DequantizeInput { X, XScale, XZero };

// Makes one group of each `count`, whose filters are zero on the channels of the others.
Tensor merged_groups(const Tensor& w, const Value& zero_points, int64_t groups, int64_t count) {
  Shape shape = w.shape();
  shape[1] *= count;
  Tensor merged = Tensor::uninitialized(w.dtype(), shape);
  const Tensor* zeros = zero_points ? known_value(zero_points) : nullptr;
  const int64_t depth = w.size() / w.dim(0), group_filters = w.dim(0) / groups;
  for (int64_t filter = 0; filter < w.dim(0); ++filter) {
    uint8_t* to = static_cast<uint8_t*>(merged.raw()) + filter * count * depth;
    std::fill_n(to, count * depth, zeros ? bytes_of(*zeros)[filter % zeros->size()] : 0);
    std::copy_n(bytes_of(w) + filter * depth, depth, to + filter / group_filters % count * depth);
  }
  return merged;
}

// Groups that would leave most of a vector empty are merged until they fill it.
Value convolve_bytes(Builder& b, std::vector<Value> inputs, Attributes attrs) {
  const Tensor w = *known_value(inputs[Right]);
  const int64_t groups = attrs[attr::group];
  int64_t count = std::max<int64_t>(simd::whole_vectors(1) / (w.dim(0) / groups), 1);
  while (groups % count != 0) --count;
  if (count > 1 && !IntegerDepthwise::suits(w, attrs)) {
    inputs[Right] = b.constant(merged_groups(w, inputs[RightZero], groups, count));
    attrs.set(attr::group, groups / count);
  }
  return convolve_channels_last(b, std::move(inputs), attrs);
}

// Whether the weights can be packed beforehand.
bool are_constant(const Value& w, const Value& w_zero, int columns_axis) {
  if (!known_value(w) || known_value(w)->size() == 0) return false;
  if (!w_zero) return true;
  return known_value(w_zero) &&
         (is_one_number(w_zero) || w_zero.shape() == Dims{w.dim(columns_axis)});
}

// MatMulInteger and ConvInteger, if the first operand has one zero point. Constant weights may have
// one for each column of the result.
Replacement lower_integer_product(Rewriter& b, const NodeRef& node) {
  const Value a = node.input(0), w = node.input(1), a_zero = node.input(2), w_zero = node.input(3);
  if (!is_byte(a) || !is_byte(w) || !node.output().type().shape) return std::nullopt;
  if (a_zero && !(is_one_number(a_zero) && a_zero.dtype() == a.dtype())) return std::nullopt;
  if (w_zero && w_zero.dtype() != w.dtype()) return std::nullopt;
  const std::vector<Value> inputs{a, w, {}, {}, a_zero, w_zero};
  if (node.is(op::ConvInteger)) {
    if (!are_constant(w, w_zero, 0)) return std::nullopt;
    return convolve_bytes(b, inputs, node.attrs());
  }
  const auto is_scalar = [](const Value& zero) {
    return !zero || (is_one_number(zero) && zero.rank() <= 1);
  };
  const bool suits = known_value(w) && w.rank() == 2
                         ? are_constant(w, w_zero, 1)
                         : a.rank() >= 2 && w.rank() >= 2 && is_scalar(a_zero) && is_scalar(w_zero);
  if (!suits) return std::nullopt;
  return Scope::of(b).add(fused_matmul_op(), inputs);
}

Value flat(Builder& b, const Value& x) {
  return x && is_one_number(x) ? reshape_to(b, x, {}) : x;
}

// What the first three inputs of a float32 product were dequantised from.
struct QuantizedOperands {
  Value a, a_zero, w, w_zero;
  /// The product of their scales: a scalar, or a vector along the columns.
  Value scale;
  /// At most one is given.
  Value bias, integer_bias;
};

// The int32 that the bias was dequantised from, if that can be added to the sums as it is: its
// scale is theirs, and the total cannot overflow.
Value integer_bias_of(const Value& bias, const NodeRef& a, const NodeRef& w, int64_t depth) {
  const std::optional<NodeRef> node = bias ? producer(bias, op::DequantizeLinear) : std::nullopt;
  if (!node || bias.rank() != 1 || node->input(X).dtype() != DType::Int32) return {};
  if (node->input(XZero) && uniform_value(node->input(XZero)) != 0) return {};
  const std::optional<double> a_scale = known_scalar(a.input(XScale));
  const std::initializer_list<Value> others{node->input(X), node->input(XScale), w.input(XScale)};
  if (!a_scale || !std::ranges::all_of(others, known_value)) return {};
  const Floats scales = known_floats(node->input(XScale)), w_scales = known_floats(w.input(XScale));
  const auto is_product = [&](double scale, double w_scale) {
    return scale == static_cast<float>(*a_scale * w_scale);
  };
  const auto fits = [&](int64_t value) {
    return std::abs(value) + depth * kLargestByteProduct <= INT32_MAX;
  };
  const bool suits = node->attrs()[attr::block_size] == 0 &&
                     std::ranges::equal(scales, w_scales, is_product) &&
                     std::ranges::all_of(known_ints(node->input(X)), fits);
  return suits ? node->input(X) : Value();
}

// Nothing, unless they would suit lower_integer_product.
std::optional<QuantizedOperands> quantized_operands(Builder& b, const NodeRef& product,
                                                    int columns_axis, const Dim& depth) {
  const std::optional<NodeRef> a = producer(product.input(0), op::DequantizeLinear);
  const std::optional<NodeRef> w = producer(product.input(1), op::DequantizeLinear);
  if (!a || !w || !dequantizes_plainly(*a) || !is_ranked_float(product.output()))
    return std::nullopt;
  const Value weights = w->input(X), w_zero = w->input(XZero);
  if (!is_byte(weights) || !is_ranked_float(w->input(XScale))) return std::nullopt;
  if (!depth.is_constant() || depth.value() > kDeepestByteSum) return std::nullopt;
  if (w_zero && w_zero.dtype() != weights.dtype()) return std::nullopt;
  const bool is_packed_once = product.is(op::Conv) || (known_value(weights) && weights.rank() == 2);
  if (is_packed_once && !are_constant(weights, w_zero, columns_axis)) return std::nullopt;
  const auto lies_along_columns = [&] {
    return is_packed_once && w->attrs()[attr::block_size] == 0 &&
           normalize_axis(w->attrs()[attr::axis], weights.rank()) == columns_axis;
  };
  if (!dequantizes_plainly(*w) && !lies_along_columns()) return std::nullopt;
  const Value integer_bias = integer_bias_of(product.input(2), *a, *w, depth.value());
  return QuantizedOperands{a->input(X),
                           flat(b, a->input(XZero)),
                           weights,
                           flat(b, w_zero),
                           flat(b, a->input(XScale)) * flat(b, w->input(XScale)),
                           integer_bias ? Value() : product.input(2),
                           integer_bias};
}

// Dequantize(a) @ Dequantize(w) -> Cast(MatMulInteger(a, w)) * both scales.
Replacement multiply_before_dequantizing(Rewriter& b, const NodeRef& node) {
  const Attributes& attrs = node.attrs();
  const bool is_gemm = node.is(op::Gemm), transposed = is_gemm && attrs[attr::transB];
  if (is_gemm && (attrs[attr::transA] || attrs[attr::alpha] != 1 || attrs[attr::beta] != 1))
    return std::nullopt;
  const Value right = node.input(1);
  if (right.rank() < 2 || (node.input(0).rank() < 2 && right.rank() > 2)) return std::nullopt;
  const std::optional<QuantizedOperands> q =
      quantized_operands(b, node, transposed ? 0 : 1, right.dim(transposed ? -1 : -2));
  if (!q) return std::nullopt;
  const Value w = transposed ? b.transpose(q->w, {1, 0}) : q->w;
  const Value sums = b.matmul_integer(q->a, w, q->a_zero, q->w_zero);
  const Value y =
      b.cast(q->integer_bias ? sums + q->integer_bias : sums, DType::Float32) * q->scale;
  return q->bias ? y + q->bias : y;
}

// Conv(Dequantize(x), Dequantize(w)) -> a convolution of the bytes, times both scales.
Replacement convolve_before_dequantizing(Rewriter& b, const NodeRef& conv) {
  if (!all_ranked_floats(conv) || !conv.output().type().shape) return std::nullopt;
  const Dim depth = product(std::span(conv.input(1).shape()).subspan(1));
  const std::optional<QuantizedOperands> q = quantized_operands(b, conv, 0, depth);
  if (!q) return std::nullopt;
  return convolve_bytes(
      b, {q->a, q->w, q->bias, {}, q->a_zero, q->w_zero, {}, q->integer_bias, q->scale},
      conv.attrs());
}

// AveragePool(Dequantize(x)) is a depthwise convolution with ones, if each window counts all its
// cells.
Replacement pool_before_dequantizing(Rewriter& b, const NodeRef& pool) {
  const std::optional<NodeRef> x = producer(pool.input(0), op::DequantizeLinear);
  if (!x || !dequantizes_plainly(*x) || !pool.output().type().shape) return std::nullopt;
  const Dims& shape = pool.input(0).shape();
  const SymbolicWindow window = pool_window(pool.attrs(), shape);
  Dims pads = window.pads_begin;
  pads.insert(pads.end(), window.pads_end.begin(), window.pads_end.end());
  if (!shape[1].is_constant() || shape[1] == 0 || !is_static(pads)) return std::nullopt;
  if (!pool.attrs()[attr::count_include_pad] && pads != Dims(pads.size(), Dim(0)))
    return std::nullopt;
  for (int axis = 0; pool.attrs()[attr::ceil_mode] && axis < window.rank(); ++axis) {
    if (!provably_le(window.overhang(axis), window.pads_end[axis])) return std::nullopt;
    const Dim padded = window.pads_begin[axis] + window.input[axis] + window.pads_end[axis];
    if (!provably_less(padded - window.extent(axis), window.output[axis] * window.strides[axis]))
      return std::nullopt;
  }
  constexpr int64_t kMostCells = 1024;
  const Dim cells = product(window.kernel);
  if (!provably_le(cells, kMostCells)) return std::nullopt;
  Tensor ones(DType::Int8, to_shape(image_shape(shape[1], 1, window.kernel)));
  std::fill_n(ones.data<int8_t>(), ones.size(), 1);
  const Value scale = flat(b, x->input(XScale)) / cells.value();
  return convolve_bytes(
      b, {x->input(X), b.constant(ones), {}, {}, flat(b, x->input(XZero)), {}, {}, {}, scale},
      {{attr::group, shape[1].value()},
       {attr::strides, window.strides},
       {attr::dilations, window.dilations},
       {attr::pads, to_shape(pads)}});
}

}  // namespace

void add_integer_products(Rules& rules) {
  rules.lowered_ops.insert(rules.lowered_ops.end(), {op::MatMulInteger, op::QLinearMatMul,
                                                     op::ConvInteger, op::QLinearConv});
  rules.opening.push_back({"integer-matmul", {op::MatMul, op::Gemm}, multiply_before_dequantizing});
  rules.opening.push_back({"integer-convolution", {op::Conv}, convolve_before_dequantizing});
  rules.opening.push_back({"integer-convolution", {op::AveragePool}, pool_before_dequantizing});
  rules.fusions.push_back({"integer-matmul", {op::MatMulInteger}, lower_integer_product});
  rules.fusions.push_back({"integer-convolution", {op::ConvInteger}, lower_integer_product});
}

}  // namespace plait::cpu
