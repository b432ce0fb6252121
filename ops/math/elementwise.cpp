#include "ops/math/elementwise.h"

#include <algorithm>
#include <array>

namespace plait {
namespace {

bool fits_int32(const Dim& element) {
  return !element.is_constant() || element.value() == static_cast<int32_t>(element.value());
}

}  // namespace

void broadcast_shape(ShapeContext& c) {
  Dims shape = c.shape(0);
  for (int i = 1; i < c.input_count(); ++i) shape = broadcast(shape, c.shape(i));
  c.set_shape(0, std::move(shape));
}

void follow_elements(ShapeContext& c, const ElementRule& rule) {
  Fact& output = c.output();
  // Sizes are taken to fit in an int32. In other types they could wrap, which no Dim can express.
  const DType dtype = output.dtype;
  if (dtype != DType::Int64 && dtype != DType::Int32 && dtype != DType::Bool) return;
  bool any_symbolic = false;
  for (int i = 0; i < c.input_count(); ++i) any_symbolic |= c.input(i).elements.has_value();
  if (!any_symbolic || !output.has_static_shape()) return;
  const Shape shape = to_shape(*output.shape);
  if (product(shape) > kMaxTrackedElements) return;

  std::vector<Dims> inputs;
  std::vector<Ints> strides;
  for (int i = 0; i < c.input_count(); ++i) {
    std::optional<Dims> elements = c.input(i).symbolic_elements();
    if (!elements) return;
    inputs.push_back(std::move(*elements));
    strides.push_back(broadcast_strides(to_shape(c.shape(i)), shape.size()));
  }
  Dims results;
  Dims operands(inputs.size());
  StridedWalk(shape, strides).in_order([&](const StridedWalk::Run& run) {
    for (int64_t i = 0; i < run.count; ++i) {
      for (int k = 0; k < std::ssize(inputs); ++k) operands[k] = inputs[k][run.at(k, i)];
      const Dim result = rule(operands);
      results.push_back(dtype == DType::Int32 ? if_moderate(result) : result);
    }
  });
  output.elements = std::move(results);
}

ShapeRule broadcast_with_elements(ElementRule rule) {
  return [rule = std::move(rule)](ShapeContext& c) {
    broadcast_shape(c);
    follow_elements(c, rule);
  };
}

Dim if_moderate(const Dim& element) {
  return fits_int32(element) ? element : Dim::unknown();
}

OpDef& define_elementwise(OpRegistry& r, OpHandle name) {
  return r.define(name).shape(broadcast_shape).with(Trait::Elementwise).with(Trait::Widened);
}

void for_each_broadcast_run(const Tensor& output, std::initializer_list<const Tensor*> inputs,
                            StridedWalk::Visitor visit) {
  // Most operands are whole or scalar. That makes one run, and needs no allocation.
  constexpr size_t kMostInputs = 3;
  const auto whole_or_scalar = [&](const Tensor* x) {
    return x->size() == output.size() || x->size() == 1;
  };
  if (inputs.size() > kMostInputs || !std::ranges::all_of(inputs, whole_or_scalar))
    return StridedWalk::broadcasting(output.shape(), inputs).in_parallel(1, visit);

  std::array<int64_t, kMostInputs> steps{};
  std::ranges::transform(inputs, steps.begin(), [](const Tensor* x) { return x->size() > 1; });
  parallel_for(output.size(), 1, [&](int64_t begin, int64_t end) {
    std::array<int64_t, kMostInputs> offsets{};
    std::ranges::transform(steps, offsets.begin(), [&](int64_t step) { return begin * step; });
    visit({begin, end - begin, offsets.data(), steps.data()});
  });
}

}  // namespace plait
