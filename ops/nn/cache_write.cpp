#include "ops/nn/cache_write.h"

#include "builder/scope.h"
#include "ops/nn/formulas.h"
#include "ops/tensor/indices.h"

namespace plait {
namespace {

enum Input { Cache, Steps, Starts, Length };

void write_cache_shape(ShapeContext& c) {
  const int axis = static_cast<int>(c.attrs()[attr::axis]);
  c.set_shape(0, written_cache_shape(c, c.shape(Cache), c.shape(Steps), axis));
}

Results decompose_write_cache(Builder& b, const OpCall& c) {
  const int64_t axis = c.attrs[attr::axis];
  Value cache = c.input(Cache);
  if (c.input(Length)) {
    const Value growth = b.max({b.reshape(c.input(Length), {1}) - Dims{cache.dim(axis)}, 0});
    cache = b.pad(cache, b.concat({Ints{0}, growth}, 0), Value(), {axis});
  }
  // A negative start is out of range, and must not count from the end.
  const Value starts = c.input(Starts);
  return b.tensor_scatter(cache, c.input(Steps),
                          b.where(b.less(starts, 0), starts - cache.dim(axis), starts),
                          {.axis = axis});
}

}  // namespace

Dims written_cache_shape(const ShapeContext& c, const Dims& cache, const Dims& steps, int axis) {
  Dims shape = steps;
  require(cache.size() == steps.size() && axis < std::ssize(steps),
          "a cache of shape {} cannot take steps of shape {}", cache, steps);
  for (int i = 0; i < std::ssize(shape); ++i) {
    require(i == axis || may_equal(cache[i], steps[i]),
            "a cache of shape {} cannot take steps of shape {}", cache, steps);
    shape[i] = i == axis ? cache[i] : unify(steps[i], cache[i]);
  }
  require_shape(c, Starts, "the list of starts", {shape[axis == 0 && c.has_input(Starts)]});
  if (c.has_input(Length)) {
    require_one_element(c, Length, "the length");
    const Dim length = c.elements(Length).at(0);
    shape[axis] = length.is_unknown() ? length : max(cache[axis], length);
  }
  return shape;
}

void require_steps_fit(int64_t start, int64_t count, int64_t length) {
  require(start >= 0 && start <= length - count,
          "index {} is out of range as the start of {} steps in a cache of {}", start, count,
          length);
}

Value write_cache(Builder& b, const Value& cache, const Value& steps, const Value& starts,
                  const Value& length, int axis) {
  static const Op op = Op(op::WriteCache)
                           .shape(write_cache_shape)
                           .decompose(decompose_write_cache)
                           .with(Trait::UpdatesFirstInput);
  return Scope::of(b).add(op, {cache, steps, starts, length}, {{attr::axis, axis}});
}

}  // namespace plait
