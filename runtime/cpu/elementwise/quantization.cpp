// Conversions between float32 and bytes that have one scale for a whole tensor.
#include "runtime/cpu/elementwise/quantization.h"

#include <mutex>

#include "base/parallel.h"
#include "patterns/fusion/channels_last.h"
#include "patterns/matching.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/quantize.h"

namespace plait::cpu {
namespace {

enum Input { X, Scale, ZeroPoint };

void quantize(const float* x, Quantization q, uint8_t flip, uint8_t* y, int64_t count) {
  parallel_for(count, 1, [&](int64_t begin, int64_t end) {
    simd::quantize(x + begin, q.scale, q.zero, flip, y + begin, end - begin);
  });
}

void quantize_kernel(KernelContext& c) {
  const uint8_t flip = sign_flip(c.output().dtype());
  quantize(c.input(X).data<float>(),
           {c.input(Scale).item<float>(), unsigned_zero_point(c, ZeroPoint, flip)}, flip,
           static_cast<uint8_t*>(c.output().raw()), c.output().size());
}

void dequantize_kernel(KernelContext& c) {
  const Tensor& x = c.input(X);
  const float scale = c.input(Scale).item<float>();
  const uint8_t flip = sign_flip(x.dtype()), zero = unsigned_zero_point(c, ZeroPoint, flip);
  float* y = c.output().data<float>();
  parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
    simd::dequantize(bytes_of(x) + begin, flip, scale, zero, y + begin, end - begin);
  });
}

void dynamic_quantize_kernel(KernelContext& c) {
  const Tensor& x = c.input(X);
  const Quantization q =
      quantize_dynamically(x.data<float>(), x.size(), c.output().data<uint8_t>());
  *c.output(Scale).data<float>() = q.scale;
  *c.output(ZeroPoint).data<uint8_t>() = q.zero;
}

bool has_one_scale(const NodeRef& node, const Value& floats, const Value& bytes) {
  const Value scale = node.input(Scale), zero = node.input(ZeroPoint);
  if (!is_ranked_float(floats) || !is_byte(bytes) || !is_ranked_float(scale)) return false;
  return is_one_number(scale) && (!zero || (is_one_number(zero) && zero.dtype() == bytes.dtype()));
}

Replacement move_past_quantization(Rewriter& b, const NodeRef& node) {
  if (!comes_from_channels_last(node.input(X))) return std::nullopt;
  const bool is_plain =
      node.is(op::DynamicQuantizeLinear) ||
      (node.is(op::QuantizeLinear) ? quantizes_plainly(node) : dequantizes_plainly(node));
  if (!is_plain) return std::nullopt;
  Results results = with_input(b, node, X, to_channels_last(b, node.input(X)));
  results[0] = to_channels_first(b, results[0]);
  return results;
}

}  // namespace

bool quantizes_plainly(const NodeRef& node) {
  const bool states_precision =
      node.attrs().has(attr::precision) && node.attrs()[attr::precision] != DType::Undefined;
  return !states_precision && has_one_scale(node, node.input(X), node.output());
}

bool dequantizes_plainly(const NodeRef& node) {
  return has_one_scale(node, node.output(), node.input(X));
}

std::optional<Quantization> known_quantization(const NodeRef& node) {
  const bool quantizes = node.is(op::QuantizeLinear);
  if (!(quantizes ? quantizes_plainly(node) : dequantizes_plainly(node))) return std::nullopt;
  const std::optional<double> scale = known_scalar(node.input(Scale));
  const std::optional<double> zero =
      node.input(ZeroPoint) ? known_scalar(node.input(ZeroPoint)) : 0;
  if (!scale || !zero || !is_ordinary_scale(static_cast<float>(*scale))) return std::nullopt;
  const uint8_t flip = sign_flip((quantizes ? node.output() : node.input(X)).dtype());
  return Quantization{static_cast<float>(*scale), static_cast<uint8_t>(*zero + flip)};
}

Quantization quantize_dynamically(const float* x, int64_t count, uint8_t* y) {
  simd::Extremes all;
  std::mutex mutex;
  parallel_for(count, 1, [&](int64_t begin, int64_t end) {
    const auto [least, greatest] = simd::extremes(x + begin, end - begin);
    const std::lock_guard lock(mutex);
    const float candidates[] = {least, greatest, all.least, all.greatest};
    all = simd::extremes(candidates, std::size(candidates));
  });
  Quantization q{all.least == all.greatest ? 1 : (all.greatest - all.least) / 255};
  const float negated = -all.least;
  simd::quantize(&negated, q.scale, 0, 0, &q.zero, 1);
  quantize(x, q, 0, y, count);
  return q;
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
                           {op::QuantizeLinear, op::DequantizeLinear, op::DynamicQuantizeLinear},
                           move_past_quantization});
  rules.kernels.push_back({op::QuantizeLinear, always(quantize_kernel), quantizes_plainly});
  rules.kernels.push_back({op::DequantizeLinear, always(dequantize_kernel), dequantizes_plainly});
  rules.kernels.push_back(
      {op::DynamicQuantizeLinear, always(dynamic_quantize_kernel), all_ranked_floats});
}

}  // namespace plait::cpu
