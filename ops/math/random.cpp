#include "plait/op/random.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "ir/kernel_context.h"
#include "ops/math/seed.h"

namespace plait {

uint64_t seed_of(const Attributes& attrs) {
  const Attribute* seed = attrs.find(attr::seed);
  if (seed == nullptr) {
    thread_local std::random_device entropy;
    return uint64_t{entropy()} << 32 | entropy();
  }
  if (const auto* whole = std::get_if<int64_t>(&data_of(*seed))) return *whole;
  // ONNX stores a float32, and a saved model must draw the same numbers.
  return std::bit_cast<uint32_t>(static_cast<float>(attrs[attr::seed_float]));
}

RandomStream::RandomStream(const KernelContext& c) {
  const uint64_t draw = host_if_any(c) != nullptr ? host_of(c).next_draw() : 0;
  key_ = mix(mix(seed_of(c.attrs()) + kStep) + draw * kStep);
}

// The Box-Muller transform.
double RandomStream::normal(int64_t i) const {
  const double radius = std::sqrt(-2 * std::log(1 - uniform(2 * i)));
  return radius * std::cos(2 * std::numbers::pi * uniform(2 * i + 1));
}

}  // namespace plait
