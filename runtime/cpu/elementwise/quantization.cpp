// Conversions between float32 and bytes that have one scale for a whole tensor.
#include "runtime/cpu/elementwise/quantization.h"

#include <mutex>

#include "base/parallel.h"
#include "patterns/matching.h"
#include "runtime/cpu/layout/channels_last.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/quantize.h"

namespace plait::cpu {
namespace {

enum Input { X, Scale, ZeroPoint };

void quantize(const Tensor& x, float scale, float zero, Tensor& y) {
  parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
    simd::quantize(x.data<float>() + begin, scale, zero, sign_flip(y.dtype()),
                   static_cast<uint8_t*>(y.raw()) + begin, end - begin);
  });
}

void quantize_kernel(KernelContext& c) {
  quantize(c.input(X), c.input(Scale).item<float>(),
           unsigned_zero_point(c, ZeroPoint, sign_flip(c.output().dtype())), c.output());
}

void dequantize_kernel(KernelContext& c) {
  const Tensor& x = c.input(X);
  dequantize(x, c.input(Scale).item<float>(),
             unsigned_zero_point(c, ZeroPoint, sign_flip(x.dtype())), c.output().data<float>());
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
      node.is(op::DynamicQuantizeLinear) ||
      (node.is(op::QuantizeLinear) ? quantizes_plainly(node) : dequantizes_plainly(node));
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
      node.attrs().has(attr::precision) && node.attrs()[attr::precision] != DType::Undefined;
  return !states_precision && has_one_scale(node, node.input(X), node.output());
}

bool dequantizes_plainly(const NodeRef& node) {
  return has_one_scale(node, node.output(), node.input(X));
}

void dequantize(const Tensor& x, float scale, uint8_t zero, float* y) {
  parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
    simd::dequantize(bytes_of(x) + begin, sign_flip(x.dtype()), scale, zero, y + begin,
                     end - begin);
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
                           {op::QuantizeLinear, op::DequantizeLinear, op::DynamicQuantizeLinear},
                           move_past_quantization});
  rules.fusions.push_back({"channels-last", {op::MaxPool}, pool_bytes_as_floats});
  rules.kernels.push_back({op::QuantizeLinear, always(quantize_kernel), quantizes_plainly});
  rules.kernels.push_back({op::DequantizeLinear, always(dequantize_kernel), dequantizes_plainly});
  rules.kernels.push_back(
      {op::DynamicQuantizeLinear, always(dynamic_quantize_kernel), all_ranked_floats});
}

}  // namespace plait::cpu
