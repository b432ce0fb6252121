#include "ops/nn/window.h"

#include <algorithm>
#include <string>

#include "op_handles.h"
#include "plait/op/check.h"

namespace plait {
namespace {

// Small enough that no product of two settings overflows.
constexpr int64_t kLargestSetting = (int64_t{1} << 31) - 1;

enum class AutoPad { Explicit, Valid, SameUpper, SameLower };

AutoPad auto_pad_of(const Attributes& attrs) {
  if (!attrs.has(attr::auto_pad)) return AutoPad::Explicit;
  const std::string& mode = attrs[attr::auto_pad];
  if (mode == "NOTSET" || mode.empty()) return AutoPad::Explicit;
  if (mode == "VALID") return AutoPad::Valid;
  if (mode == "SAME_UPPER") return AutoPad::SameUpper;
  if (mode == "SAME_LOWER") return AutoPad::SameLower;
  fail("auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER, got '{}'", mode);
}

bool is_same(AutoPad mode) {
  return mode == AutoPad::SameUpper || mode == AutoPad::SameLower;
}

// A list of `count` numbers, whose least allowed value is also their default.
Ints setting(const Attributes& attrs, AttributeHandle<Ints> name, size_t count, int64_t least) {
  Ints values = attrs.ints_or(name, Ints(count, least));
  require(values.size() == count, "{} needs {} numbers, got {}", name, count, values);
  for (const int64_t value : values) {
    require(least <= value && value <= kLargestSetting, "{} must lie in [{}, {}], got {}", name,
            least, kLargestSetting, values);
  }
  return values;
}

Dims spatial_sizes(const Dims& x) {
  require(x.size() >= 3, "x needs a batch, channels and spatial axes, got shape {}", x);
  return {x.begin() + 2, x.end()};
}

Dims kernel_of(const Attributes& attrs, const Dims& x, const Dims& w) {
  require(w.size() == x.size(), "w {} needs the rank of x {}", w, x);
  Dims kernel = spatial_sizes(w);
  const Dims stated = to_dims(attrs.ints_or(attr::kernel_shape, {}));
  require(stated.empty() || may_equal(stated, kernel), "kernel_shape {} does not match w {}",
          stated, w);
  for (const Dim& size : kernel) require(!provably_le(size, 0), "w {} has an empty kernel", w);
  return stated.empty() ? kernel : stated;
}

// All but the input and output sizes, and the pads that depend on those.
SymbolicWindow stated_window(const Attributes& attrs, Dims kernel) {
  const auto rank = std::ssize(kernel);
  const Dims pads = auto_pad_of(attrs) == AutoPad::Explicit
                        ? to_dims(setting(attrs, attr::pads, 2 * rank, 0))
                        : Dims(2 * rank, Dim(0));
  return {.kernel = std::move(kernel),
          .strides = setting(attrs, attr::strides, rank, 1),
          .dilations = setting(attrs, attr::dilations, rank, 1),
          .pads_begin = Dims(pads.begin(), pads.begin() + rank),
          .pads_end = Dims(pads.begin() + rank, pads.end())};
}

// An odd one out goes to the end under SAME_UPPER, and otherwise to the beginning.
Dim share_at_begin(const Dim& total, AutoPad mode) {
  return mode == AutoPad::SameUpper ? total / 2 : total - total / 2;
}

SymbolicWindow sliding_window(const Attributes& attrs, Dims input, Dims kernel) {
  const AutoPad mode = auto_pad_of(attrs);
  const bool ceil_mode = attrs.has(attr::ceil_mode) && attrs[attr::ceil_mode];
  SymbolicWindow w = stated_window(attrs, std::move(kernel));
  w.input = std::move(input);
  for (int a = 0; a < w.rank(); ++a) {
    const int64_t stride = w.strides[a];
    if (is_same(mode)) {
      w.output.push_back(ceil_div(w.input[a], stride));
      const Dim total = max(w.overhang(a), 0);
      w.pads_begin[a] = share_at_begin(total, mode);
      w.pads_end[a] = total - w.pads_begin[a];
      continue;
    }
    // The last start of a window, counted from the end of the input. With ceil_mode the window may
    // pass the end of the padding, but not if it would also start in it.
    Dim last_start = w.pads_end[a] - w.extent(a);
    if (ceil_mode) last_start = max(last_start, min(last_start + (stride - 1), -1));
    w.output.push_back((w.pads_begin[a] + w.input[a] + last_start) / stride + 1);
    const int least = w.input[a] == 0 ? 0 : 1;
    require(!provably_less(w.output[a], least),
            "a window of extent {} does not fit size {} with pads {} and {}, on spatial axis {}",
            w.extent(a), w.input[a], w.pads_begin[a], w.pads_end[a], a);
  }
  return w;
}

// Some exporters put the batch and the channels in output_shape too.
Ints stated_output_shape(const Attributes& attrs, size_t rank) {
  const size_t count = attrs.ints_or(attr::output_shape, {}).size();
  if (count == 0) return {};
  const Ints sizes = setting(attrs, attr::output_shape, count == rank + 2 ? count : rank, 0);
  return {sizes.end() - static_cast<int64_t>(rank), sizes.end()};
}

Window concrete(const SymbolicWindow& w) {
  return {.input = to_shape(w.input),
          .output = to_shape(w.output),
          .kernel = to_shape(w.kernel),
          .strides = w.strides,
          .dilations = w.dilations,
          .pads_begin = to_shape(w.pads_begin),
          .pads_end = to_shape(w.pads_end)};
}

}  // namespace

SymbolicWindow conv_window(const Attributes& attrs, const Dims& x, const Dims& w) {
  Dims input = spatial_sizes(x);
  return sliding_window(attrs, std::move(input), kernel_of(attrs, x, w));
}

SymbolicWindow pool_window(const Attributes& attrs, const Dims& x) {
  const Dims input = spatial_sizes(x);
  require(!attrs.ints_or(attr::kernel_shape, {}).empty(), "kernel_shape is empty");
  return sliding_window(attrs, input, to_dims(setting(attrs, attr::kernel_shape, input.size(), 1)));
}

SymbolicWindow transposed_window(const Attributes& attrs, const Dims& x, const Dims& w) {
  const AutoPad mode = auto_pad_of(attrs);
  const Dims sizes = spatial_sizes(x);
  const Ints output_padding = setting(attrs, attr::output_padding, sizes.size(), 0);
  const Ints output_shape = stated_output_shape(attrs, sizes.size());
  SymbolicWindow window = stated_window(attrs, kernel_of(attrs, x, w));
  window.output = sizes;
  for (int a = 0; a < std::ssize(sizes); ++a) {
    const Dim unpadded = (sizes[a] - 1) * window.strides[a] + window.extent(a) + output_padding[a];
    Dim size = unpadded - window.pads_begin[a] - window.pads_end[a];
    if (!output_shape.empty() || is_same(mode)) {
      size = output_shape.empty() ? sizes[a] * window.strides[a] : Dim(output_shape[a]);
      window.pads_begin[a] = share_at_begin(max(unpadded - size, 0), mode);
    }
    require(!provably_less(size, 0), "the pads leave a size of {} on spatial axis {}", size, a);
    window.input.push_back(size);
    window.pads_end[a] = window.overhang(a);
  }
  return window;
}

Window conv_window(const Attributes& attrs, const Shape& x, const Shape& w) {
  return concrete(conv_window(attrs, to_dims(x), to_dims(w)));
}

Window pool_window(const Attributes& attrs, const Shape& x) {
  return concrete(pool_window(attrs, to_dims(x)));
}

Window transposed_window(const Attributes& attrs, const Shape& x, const Shape& w) {
  return concrete(transposed_window(attrs, to_dims(x), to_dims(w)));
}

Dims image_shape(const Dim& batch, const Dim& channels, const Dims& spatial) {
  Dims shape{batch, channels};
  shape.insert(shape.end(), spatial.begin(), spatial.end());
  return shape;
}

}  // namespace plait
