// Conversions between float32 and bytes that have one scale for a whole tensor.
#include "runtime/cpu/elementwise/quantization.h"

#include <mutex>

#include "base/parallel.h"
#include "patterns/matching.h"
#include "runtime/cpu/layout/channels_last.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/integers.h"

namespace plait::cpu {
namespace {

enum Input { X, Scale, ZeroPoint };

void quantize(const Tensor& x, float scale, float zero, Tensor& y) {
  parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
    simd::quantize(x.data<float>() + begin, scale, zero, sign_flip(y),
                   static_cast<uint8_t*>(y.raw()) + begin, end - begin);
  });
}

void quantize_kernel(KernelContext& c) {
  quantize(c.input(X), c.input(Scale).item<float>(),
           unsigned_zero_point(c, ZeroPoint, sign_flip(c.output())), c.output());
}

void dequantize_kernel(KernelContext& c) {
  const Tensor& x = c.input(X);
  dequantize(x, c.input(Scale).item<float>(), unsigned_zero_point(c, ZeroPoint, sign_flip(x)),
             c.output().data<float>());
}

void dynamic_quantize_kernel(KernelContext& c) {
  const Tensor& x = c.input(X);
  simd::Extremes all;
  std::mutex mutex;
  parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
    const auto [least, greatest] = simd::extremes(x.data<float>() + begin, end - begin);
    const std::lock_guard lock(mutex);
    const float candidates[] = {least, greatest, all.least, all.greatest};
    all = simd::extremes(candidates, std::size(candidates));
  });
  const float scale = all.least == all.greatest ? 1 : (all.greatest - all.least) / 255;
  const float negated = -all.least;
  uint8_t& zero = *c.output(ZeroPoint).data<uint8_t>();
  simd::quantize(&negated, scale, 0, 0, &zero, 1);
  *c.output(Scale).data<float>() = scale;
  quantize(x, scale, zero, c.output());
}

bool has_one_scale(const NodeRef& node, const Value& floats, const Value& bytes) {
  const Value scale = node.input(Scale), zero = node.input(ZeroPoint);
  if (!is_ranked_float(floats) || !is_byte(bytes) || !is_ranked_float(scale)) return false;
  return is_one_number(scale) && (!zero || (is_one_number(zero) && zero.dtype() == bytes.dtype()));
}

Replacement move_past_quantization(Rewriter& b, const NodeRef& node) {
  if (!comes_from_channels_last(node.input(X))) return std::nullopt;
  const bool is_plain =
      node.is("DynamicQuantizeLinear") ||
      (node.is("QuantizeLinear") ? quantizes_plainly(node) : dequantizes_plainly(node));
  if (!is_plain) return std::nullopt;
  Results results = with_input(b, node, X, to_channels_last(b, node.input(X)));
  results[0] = to_channels_first(b, results[0]);
  return results;
}

// The kernel for channels-last images takes floats.
Replacement pool_bytes_as_floats(Rewriter& b, const NodeRef& pool) {
  const Value x = pool.input(0);
  if (!is_byte(x) || !comes_from_channels_last(x) || pool.output_count() > 1) return std::nullopt;
  const Value one = scalar(b, 1, DType::Float32);
  const Value pooled = with_input(b, pool, 0, b.dequantize_linear(x, one));
  return b.quantize_linear(pooled, one, scalar(b, 0, x.dtype()));
}

}  // namespace

bool quantizes_plainly(const NodeRef& node) {
  const bool states_precision =
      node.attrs().has("precision") && node.attrs().dtype("precision") != DType::Undefined;
  return !states_precision && has_one_scale(node, node.input(X), node.output());
}

bool dequantizes_plainly(const NodeRef& node) {
  return has_one_scale(node, node.output(), node.input(X));
}

bool suits_integer_kernel(const NodeRef& node, int columns_axis) {
  const Value a = node.input(0), w = node.input(1), a_zero = node.input(2), w_zero = node.input(3);
  if (!is_byte(a) || !is_byte(w) || !known_value(w) || known_value(w)->size() == 0) return false;
  if (a_zero && !(is_one_number(a_zero) && a_zero.dtype() == a.dtype())) return false;
  if (!w_zero) return true;
  return known_value(w_zero) && w_zero.dtype() == w.dtype() &&
         (is_one_number(w_zero) || w_zero.shape() == Dims{w.dim(columns_axis)});
}

Ints zero_points_of(const Value& value) {
  return value ? known_ints(value) : Ints{0};
}

std::optional<QuantizedOperands> quantized_operands(Builder& b, const NodeRef& product,
                                                    int columns_axis) {
  // Deeper sums of products of 255 * 255 would overflow.
  constexpr int64_t kDeepest = 33'000;
  const std::optional<NodeRef> a = producer(product.input(0), "DequantizeLinear");
  const std::optional<NodeRef> w = producer(product.input(1), "DequantizeLinear");
  if (!a || !w || !dequantizes_plainly(*a)) return std::nullopt;
  const Tensor* weights = known_value(w->input(X));
  if (!weights || !is_byte(w->input(X)) || !is_ranked_float(w->input(Scale))) return std::nullopt;
  if (weights->size() > kDeepest * weights->dim(columns_axis)) return std::nullopt;
  if (w->input(ZeroPoint) && w->input(ZeroPoint).dtype() != weights->dtype()) return std::nullopt;
  const auto lies_along_columns = [&] {
    return w->attrs().integer("block_size") == 0 &&
           normalize_axis(w->attrs().integer("axis"), weights->rank()) == columns_axis;
  };
  if (!dequantizes_plainly(*w) && !lies_along_columns()) return std::nullopt;
  const auto flat = [&](const Value& x) {
    return x && is_one_number(x) ? reshape_to(b, x, {}) : x;
  };
  return QuantizedOperands{a->input(X), flat(a->input(ZeroPoint)), w->input(X),
                           flat(w->input(ZeroPoint)),
                           flat(a->input(Scale)) * flat(w->input(Scale))};
}

void dequantize(const Tensor& x, float scale, uint8_t zero, float* y) {
  parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
    simd::dequantize(bytes_of(x) + begin, sign_flip(x), scale, zero, y + begin, end - begin);
  });
}

bool is_byte(const Value& value) {
  return fact_of(value).is_tensor() && value.type().shape &&
         (value.dtype() == DType::Int8 || value.dtype() == DType::UInt8);
}

bool is_one_number(const Value& value) {
  return value.type().shape && product(value.shape()) == 1;
}

void add_quantization(Rules& rules) {
  rules.fusions.push_back({"channels-last",
                           {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"},
                           move_past_quantization});
  rules.fusions.push_back({"channels-last", {"MaxPool"}, pool_bytes_as_floats});
  rules.kernels.push_back({"QuantizeLinear", always(quantize_kernel), quantizes_plainly});
  rules.kernels.push_back({"DequantizeLinear", always(dequantize_kernel), dequantizes_plainly});
  rules.kernels.push_back(
      {"DynamicQuantizeLinear", always(dynamic_quantize_kernel), all_ranked_floats});
}

}  // namespace plait::cpu
