// WriteCache, which copies the cache only if it cannot take over its buffer.
#include "ops/nn/cache_write.h"

#include <algorithm>
#include <cstring>

#include "ops/tensor/indices.h"
#include "runtime/cpu/attention/kernels.h"
#include "runtime/op_handles.h"

namespace plait::cpu {
namespace {

void write_cache_kernel(KernelContext& c) {
  const Tensor &cache = c.input(0), &steps = c.input(1);
  Tensor& y = c.output();
  const int axis = static_cast<int>(c.attrs()[attr::axis]);
  const AroundAxis whole(y.shape(), axis);
  const int64_t old_length = cache.dim(axis), count = steps.dim(axis);
  const std::span<const int64_t> starts = c.input(2).values<int64_t>();
  for (const int64_t start : starts) require_steps_fit(start, count, whole.size);

  const int64_t step_bytes = whole.inner * static_cast<int64_t>(size_of(y.dtype()));
  const int64_t rows_per_sample = whole.outer / y.dim(0);
  const auto row = [&](const Tensor& x, int64_t index) {
    return static_cast<const std::byte*>(x.raw()) + index * x.dim(axis) * step_bytes;
  };
  const bool is_in_place = y.raw() == cache.raw();
  const int64_t cost = (is_in_place ? count : whole.size) * whole.inner / 2;
  parallel_for(whole.outer, cost, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      std::byte* to = static_cast<std::byte*>(y.raw()) + i * whole.size * step_bytes;
      if (!is_in_place) std::copy_n(row(cache, i), old_length * step_bytes, to);
      std::memset(to + old_length * step_bytes, 0, (whole.size - old_length) * step_bytes);
      std::copy_n(row(steps, i), count * step_bytes, to + starts[i / rows_per_sample] * step_bytes);
    }
  });
}

}  // namespace

void add_cache_write(Rules& rules) {
  rules.fusions.push_back(stored_cache_pattern());
  rules.add(op::WriteCache, write_cache_kernel);
}

}  // namespace plait::cpu
