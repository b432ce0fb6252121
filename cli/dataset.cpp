#include "cli/dataset.h"

#include <algorithm>
#include <cmath>

#include "ir/convert.h"
#include "ir/dims.h"
#include "plait/op/check.h"
#include "plait/op/dispatch.h"

namespace plait::cli {
namespace {

bool is_per_example(const Port& input) {
  return !input.type.shape || !input.type.shape->empty();
}

Tensor rows_of(const Tensor& array, std::span<const int64_t> rows) {
  Shape shape = array.shape();
  shape[0] = std::ssize(rows);
  Tensor result = Tensor::uninitialized(array.dtype(), shape);
  const int64_t width = array.size() / array.dim(0);
  dispatch_size(array.dtype(), [&]<class T>() {
    T* next = static_cast<T*>(result.raw());
    for (const int64_t row : rows) {
      next = std::copy_n(static_cast<const T*>(array.raw()) + row * width, width, next);
    }
  });
  return result;
}

}  // namespace

Tensor converted(const std::string& name, const Tensor& array, DType dtype) {
  if (array.dtype() == dtype) return array;
  const auto is_real = [](DType type) {
    return is_float(type) || is_integer(type) || type == DType::Bool;
  };
  require(is_real(array.dtype()) && is_real(dtype), "'{}' must be {}, but its array is {}", name,
          dtype, array);
  Tensor result = array.astype(dtype);
  const Floats before = to_floats(array), after = to_floats(result);
  const auto is_kept = [&](double old, double now) {
    return is_float(dtype) ? std::isfinite(old) == std::isfinite(now) : old == now;
  };
  const auto lost = std::ranges::mismatch(before, after, is_kept).in1;
  if (lost == before.end()) return result;
  const int64_t row = array.rank() ? (lost - before.begin()) / (array.size() / array.dim(0)) : 0;
  fail("'{}' must be {}, which cannot hold the {} in row {} of its array", name, dtype, *lost, row);
}

std::optional<Tensor> shaped_like(Dims wanted, const Tensor& array) {
  if (wanted.empty() || array.rank() == 0) return std::nullopt;
  wanted[0] = array.dim(0);
  Shape longer = array.shape(), shorter = array.shape();
  longer.push_back(1);
  if (shorter.size() > 1 && shorter.back() == 1) shorter.pop_back();
  if (may_equal(wanted, to_dims(array.shape()))) return array;
  if (may_equal(wanted, to_dims(shorter))) return array.reshaped(shorter);
  if (wanted.back() == 1 && may_equal(wanted, to_dims(longer))) return array.reshaped(longer);
  if (std::ssize(wanted) != array.rank() && is_static(wanted) && product(wanted) == array.size()) {
    return array.reshaped(to_shape(wanted));
  }
  return std::nullopt;
}

Dataset::Dataset(const Arrays& arrays, std::vector<Port> inputs, const Loss& loss)
    : inputs_(std::move(inputs)) {
  const auto* entropy = std::get_if<CrossEntropy>(&loss);
  for (const Port& input : inputs_) {
    const Tensor* array = arrays.find(input.name);
    require(array != nullptr, "the data has no array for the input '{}'; it has {}", input.name,
            arrays.names());
    // Only to check. Arrays stay in their own type, in which images are a quarter of the size.
    if (!is_float(input.type.dtype) || array->dtype() == DType::String) {
      converted(input.name, *array, input.type.dtype);
    }
    if (!is_per_example(input)) {
      arrays_.push_back(*array);
      continue;
    }
    require(array->rank() > 0 && array->dim(0) > 0, "the array '{}' holds no examples", input.name);
    require(size_ < 0 || size_ == array->dim(0),
            "the array '{}' has {} examples, but others have {}", input.name, array->dim(0), size_);
    size_ = array->dim(0);
    const std::optional<Tensor> shaped =
        input.type.shape ? shaped_like(*input.type.shape, *array) : *array;
    require(shaped.has_value(), "the input '{}' is {}, but its array is {}", input.name, input.type,
            *array);
    arrays_.push_back(*shaped);
    if (entropy && !entropy->soft_labels && input.name == entropy->labels) {
      labels_ = shaped;
      ignored_label_ = entropy->ignore_index;
    }
    if (input.type.shape && input.type.shape->front().is_constant()) {
      fixed_batch_size_ = input.type.shape->front().value();
    }
  }
  require(size_ > 0, "the model has no input whose first axis could count examples");
}

NamedTensors Dataset::batch(std::span<const int64_t> examples) const {
  NamedTensors feeds;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Tensor part = is_per_example(inputs_[i]) ? rows_of(arrays_[i], examples) : arrays_[i];
    feeds.set(inputs_[i].name, part.astype(inputs_[i].type.dtype));
  }
  return feeds;
}

int64_t Dataset::weight_of(std::span<const int64_t> examples) const {
  if (!labels_) return std::ssize(examples);
  const Ints labels = to_ints(rows_of(*labels_, examples));
  return std::ssize(labels) - std::ranges::count(labels, ignored_label_);
}

}  // namespace plait::cli
