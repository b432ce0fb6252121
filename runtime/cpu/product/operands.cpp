#include "runtime/cpu/product/operands.h"

#include "patterns/fusion/epilogue.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

template <class T>
PerColumn<T> per_column(const KernelContext& c, int input) {
  if (!c.has_input(input)) return {};
  return {c.input(input).data<T>(), c.input(input).size() > 1};
}

Addend addend_of(const KernelContext& c) {
  const Floats& numbers = c.attrs()[attr::addition];
  const auto real = [&](int i) { return static_cast<float>(numbers[i]); };
  const auto zero = [&](int i) { return static_cast<uint8_t>(numbers[i]); };
  return {bytes_of(c.input(ResultAddend)), real(0), real(1), real(2), real(3), zero(4), zero(5)};
}

}  // namespace

DType precision_of(const NodeRef& node) {
  return node.attrs().has(attr::precision) ? node.attrs()[attr::precision] : DType::Float32;
}

WeightMatrix absorb_weights(const NodeRef& node, std::vector<bool>& absorbed) {
  const auto take_floats = [&](int input) {
    if (!node.input(input)) return Tensor();
    absorbed[input] = true;
    return known_value(node.input(input))->astype(DType::Float32);
  };
  absorbed[Right] = true;
  return {.precision = precision_of(node), .zero_points = take_floats(RightZero)};
}

Epilogue epilogue_of(const KernelContext& c, simd::MapFunction activation) {
  Tensor& y = c.output();
  Epilogue epilogue{.y = y.raw(),
                    .stride = y.shape().back(),
                    .dtype = y.dtype(),
                    .bias = floats_or_null(c, Bias),
                    .residual = floats_or_null(c, Residual),
                    .activation = activation,
                    .integer_bias = per_column<int32_t>(c, IntegerBias),
                    .scale = per_column<float>(c, SumScale)};
  if (epilogue.quantizes()) {
    epilogue.y_scale = c.input(ResultScale).item<float>();
    epilogue.y_zero = unsigned_zero_point(c, ResultZero, sign_flip(y.dtype()));
    if (c.has_input(ResultAddend)) epilogue.addend = addend_of(c);
    if (c.attrs().has(attr::table)) epilogue.table = bytes_of(c.attrs()[attr::table]);
  }
  return epilogue;
}

uint8_t left_zero_of(const KernelContext& c) {
  return unsigned_zero_point(c, LeftZero, sign_flip(c.input(Left).dtype()));
}

}  // namespace plait::cpu
