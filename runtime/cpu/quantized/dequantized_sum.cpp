// cpu.DequantizedSum: ReduceSum(DequantizeLinear(x)) over neighbouring axes, as a global pool is,
// with the sums taken in integers.
#include <algorithm>

#include "base/parallel.h"
#include "builder/scope.h"
#include "ir/axes.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/quantized/rules.h"
#include "runtime/cpu/simd/bytes.h"

namespace plait::cpu {
namespace {

enum Input { X, Scale, ZeroPoint };

void sum_shape(ShapeContext& c) {
  const Ints& axes = c.attrs()[attr::axes];
  Dims shape = c.shape(X);
  const auto rest = shape.erase(shape.begin() + axes.front(), shape.begin() + axes.back() + 1);
  if (c.attrs()[attr::keepdims]) shape.insert(rest, axes.size(), Dim(1));
  c.set_shape(0, std::move(shape));
}

const Op& sum_op() {
  static const Op op = Op(op::cpu::DequantizedSum).shape(sum_shape);
  return op;
}

// Sums [outer, count, inner] over its middle axis. That is cut into parts, so that threads read the
// pixels that they wrote, and no sum overflows.
void sum_kernel(KernelContext& c) {
  constexpr int64_t kLongestPart = 1 << 23;
  const Tensor& x = c.input(X);
  const Ints& axes = c.attrs()[attr::axes];
  const std::span<const int64_t> shape = x.shape();
  const int64_t outer = product(shape.first(axes.front()));
  const int64_t count = product(shape.subspan(axes.front(), axes.size()));
  const int64_t inner = product(shape.subspan(axes.back() + 1));
  const int64_t parts =
      std::max(pieces_for(thread_limit(), outer), pieces_for(count, kLongestPart));
  const uint8_t flip = sign_flip(x.dtype());
  auto* sums = static_cast<int32_t*>(c.scratch(outer * parts * inner * sizeof(int32_t)));
  parallel_for(outer * parts, count / parts * inner / 2 + 8, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t top = count * (item % parts) / parts;
      const int64_t rows = count * (item % parts + 1) / parts - top;
      const uint8_t* first = bytes_of(x) + (item / parts * count + top) * inner;
      inner == 1 ? simd::sum_byte_rows(first, flip, rows, 1, rows, sums + item)
                 : simd::sum_byte_columns(first, flip, inner, rows, inner, sums + item * inner);
    }
  });
  const float scale = c.input(Scale).item<float>();
  const int64_t zeros = count * unsigned_zero_point(c, ZeroPoint, flip);
  float* y = c.output().data<float>();
  for (int64_t i = 0; i < outer; ++i, sums += parts * inner) {
    for (int64_t j = 0; j < inner; ++j) {
      int64_t total = -zeros;
      for (int64_t part = 0; part < parts; ++part) total += sums[part * inner + j];
      *y++ = static_cast<float>(total) * scale;
    }
  }
}

Replacement sum_before_dequantizing(Rewriter& b, const NodeRef& sum) {
  const std::optional<NodeRef> dequantize = b.sole_producer(sum.input(0), op::DequantizeLinear);
  if (!dequantize || !dequantizes_plainly(*dequantize) || !sum.input(1)) return std::nullopt;
  Ints axes = known_ints(sum.input(1));
  for (int64_t& axis : axes) axis = normalize_axis(axis, sum.input(0).rank());
  std::ranges::sort(axes);
  const auto are_apart = [](int64_t a, int64_t next) { return next != a + 1; };
  if (axes.empty() || std::ranges::adjacent_find(axes, are_apart) != axes.end())
    return std::nullopt;
  return Scope::of(b).add(sum_op(), dequantize->inputs(),
                          {{attr::axes, axes}, {attr::keepdims, sum.attrs()[attr::keepdims]}});
}

}  // namespace

void add_dequantized_sums(Rules& rules) {
  rules.closing.push_back({"integer-sums", {op::ReduceSum}, sum_before_dequantizing});
  rules.add(op::cpu::DequantizedSum, sum_kernel);
}

}  // namespace plait::cpu
