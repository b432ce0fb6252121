// Operations on the bits of integers.
#include "ops/math/elementwise.h"

namespace plait {
namespace {

template <class F>
void map_integer_pairs(KernelContext& c, F f) {
  dispatch<int64_t, uint64_t>(
      c.output().dtype(), [&]<class T>() { map_pairs<T>(c.input(0), c.input(1), c.output(), f); });
}

template <class F>
void bitwise_kernel(KernelContext& c) {
  map_integer_pairs(c, F());
}

void bitwise_not_kernel(KernelContext& c) {
  dispatch<int64_t, uint64_t>(c.output().dtype(), [&]<class T>() {
    map_elements<T>(c.input(0), c.output(), std::bit_not());
  });
}

void bit_shift_shape(ShapeContext& c) {
  const std::string& direction = c.attrs()[attr::direction];
  require(direction == "LEFT" || direction == "RIGHT",
          "direction must be 'LEFT' or 'RIGHT', got '{}'", direction);
  broadcast_shape(c);
}

// A shift by the type's width or more, or by a negative amount, moves every bit out.
void bit_shift_kernel(KernelContext& c) {
  const bool left = c.attrs()[attr::direction] == "LEFT";
  map_integer_pairs(c, [left]<class T>(T x, T amount) -> T {
    if (static_cast<uint64_t>(amount) < 64) return left ? x << amount : x >> amount;
    return left ? 0 : x >> 63 >> 1;
  });
}

OpDef& define_bitwise(OpRegistry& r, OpHandle name) {
  return define_elementwise(r, name).no_gradient(kResultIsNotFloat);
}

}  // namespace

void register_bit_ops(OpRegistry& r) {
  define_bitwise(r, op::BitwiseAnd).kernel(bitwise_kernel<std::bit_and<>>);
  define_bitwise(r, op::BitwiseOr).kernel(bitwise_kernel<std::bit_or<>>);
  define_bitwise(r, op::BitwiseXor).kernel(bitwise_kernel<std::bit_xor<>>);
  define_bitwise(r, op::BitwiseNot).kernel(bitwise_not_kernel);
  define_bitwise(r, op::BitShift).shape(bit_shift_shape).kernel(bit_shift_kernel);
}

}  // namespace plait
