// Resize and its backward op. Every mode is separable: a sparse matrix applied along each axis.
#include "ops/nn/resize.h"

#include <algorithm>
#include <cmath>

#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/nn/resampling.h"

namespace plait {
namespace {

// ResizeGrad takes dy in the place of x, and then x.
enum Input { X, Roi, Scales, Sizes, Original };

using Aspect = ResizeSettings::Aspect;

Ints resized_axes(const Attributes& attrs, int rank) {
  return normalize_axes(attrs.ints_or(attr::axes, axes_between(0, rank)), rank);
}

bool crops(const ResizeSettings& settings) {
  return settings.coordinates == ResizeSettings::Coordinates::CropAndResize;
}

// Sizes

// floor(size * scale). The product is rounded to float32 first, so that 10 * 0.7f is 7.
Dim scaled_size(const Dim& size, double scale) {
  constexpr double kLargestScale = 1e9;
  require(scale > 0 && scale <= kLargestScale, "a scale must lie in (0, 1e9], got {}", scale);
  for (int64_t denominator = 1; denominator <= 64; denominator *= 2) {
    const double numerator = scale * static_cast<double>(denominator);
    if (numerator == std::floor(numerator)) {
      return size * static_cast<int64_t>(numerator) / denominator;
    }
  }
  if (!size.is_constant()) return Dim::unknown();
  const auto scaled = static_cast<float>(static_cast<double>(size.value()) * scale);
  require(scaled < 0x1p62, "size {} is too large to scale by {}", size, scale);
  return static_cast<int64_t>(scaled);
}

// The one scale of all axes, under a policy that keeps the aspect ratio.
double common_scale(Aspect aspect, const Shape& x, const Ints& axes, const Ints& sizes) {
  Floats scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    require(x[axes[i]] > 0, "the empty x {} has no aspect ratio to keep", x);
    require(0 <= sizes[i] && sizes[i] <= INT32_MAX, "sizes {} are out of range", sizes);
    scales.push_back(static_cast<double>(sizes[i]) / static_cast<double>(x[axes[i]]));
  }
  return aspect == Aspect::NotLarger ? std::ranges::min(scales) : std::ranges::max(scales);
}

// An empty tensor stands for an absent input.
bool is_given(const Type& type) {
  return !type.shape || product(*type.shape) != 0;
}

// The new size of each of the axes.
Dims new_sizes(const ShapeContext& c, const Dims& x, const Ints& axes) {
  const bool by_scales = c.has_input(Scales) && is_given(c.input(Scales));
  const bool by_sizes = c.has_input(Sizes) && is_given(c.input(Sizes));
  Dims sizes(axes.size(), Dim::unknown());
  if (axes.empty() || (by_scales && !c.input(Scales).has_static_shape())) return sizes;
  require(by_scales != by_sizes, "needs either scales or sizes");
  if (by_scales) {
    require_shape(c, Scales, "scales", {axes.size()});
    if (!c.knows_value(Scales)) return sizes;
    const Floats scales = c.floats(Scales);
    for (size_t i = 0; i < axes.size(); ++i) sizes[i] = scaled_size(x[axes[i]], scales[i]);
    return sizes;
  }
  require_shape(c, Sizes, "sizes", {axes.size()});
  if (!c.input(Sizes).has_static_shape()) return sizes;
  const Aspect aspect = ResizeSettings(c.attrs()).aspect;
  if (aspect == Aspect::Stretch) return c.elements(Sizes);

  Dims resized;
  for (const int64_t axis : axes) resized.push_back(x[axis]);
  if (!c.knows_value(Sizes) || !is_static(resized)) return sizes;
  const Shape old = to_shape(resized);
  const double scale = common_scale(aspect, old, axes_between(0, std::ssize(old)), c.ints(Sizes));
  for (size_t i = 0; i < axes.size(); ++i)
    sizes[i] = std::llround(scale * static_cast<double>(old[i]));
  return sizes;
}

Dims resized_shape(const ShapeContext& c, const Dims& x) {
  const ResizeSettings settings(c.attrs());
  require(settings.mode == ResizeSettings::Mode::Nearest || is_float(c.dtype(X)) ||
              is_integer(c.dtype(X)),
          "only mode 'nearest' can resize {}", c.dtype(X));
  const Ints axes = resized_axes(c.attrs(), static_cast<int>(x.size()));
  if (crops(settings) && c.has_input(Roi)) require_shape(c, Roi, "roi", {2 * axes.size()});
  const Dims sizes = new_sizes(c, x, axes);
  Dims y = x;
  for (size_t i = 0; i < axes.size(); ++i) {
    require(!provably_less(sizes[i], 0) && !(x[axes[i]] == 0 && provably_less(0, sizes[i])),
            "cannot resize axis {} of {} to {}", axes[i], x, sizes[i]);
    y[axes[i]] = sizes[i];
  }
  return y;
}

void resize_shape(ShapeContext& c) {
  c.set_shape(0, resized_shape(c, c.shape(X)));
}

void resize_grad_shape(ShapeContext& c) {
  c.set_shape(0, c.shape(Original));
  shape_of_rank(c, X, "dy", c.rank(Original));  // even if the sizes are not known
  require_shape(c, X, "dy", resized_shape(c, c.shape(Original)));
}

// Kernels

// Applies the matrices one after another. A pass along an inner axis costs the most for each
// element, so it is made when the tensor is smallest: last of those that shrink it, and first of
// those that do not.
void apply_all(std::vector<Resampling>& matrices, decltype(&interpolate) apply, Tensor x,
               Tensor& y) {
  if (matrices.empty()) return copy_elements(x, y);
  std::ranges::sort(matrices, {}, [](const Resampling& matrix) {
    return matrix.outputs() < matrix.inputs ? std::pair(0, matrix.axis)
                                            : std::pair(1, -matrix.axis);
  });
  for (const Resampling& matrix : matrices) {
    Shape shape = x.shape();
    shape[matrix.axis] = matrix.outputs();
    Tensor next = &matrix == &matrices.back() ? y : Tensor::uninitialized(y.dtype(), shape);
    apply(matrix, x, next);
    x = next;
  }
}

// Narrow floats go through float32. Integers go through float64, and are rounded and saturated.
void interpolate_all(std::vector<Resampling>& matrices, const Tensor& x, Tensor& y) {
  const DType dtype = is_float(y.dtype()) ? widened(y.dtype()) : DType::Float64;
  if (dtype == y.dtype() || matrices.empty()) return apply_all(matrices, interpolate, x, y);
  Tensor wide = Tensor::uninitialized(dtype, y.shape());
  apply_all(matrices, interpolate, x.astype(dtype), wide);
  if (is_integer(y.dtype())) {
    const auto [least, greatest] = integer_limits(y.dtype());
    for (double& value : std::span(wide.data<double>(), wide.size())) {
      value = std::clamp(std::nearbyint(value), least, greatest);
    }
  }
  convert(wide, y);
}

void resize_kernel(KernelContext& c) {
  Tensor& y = c.output();
  std::vector<Resampling> matrices = resize_matrices(c, c.input(X).shape(), y.shape());
  if (ResizeSettings(c.attrs()).mode == ResizeSettings::Mode::Nearest) {
    apply_all(matrices, copy_nearest, c.input(X), y);
  } else {
    interpolate_all(matrices, c.input(X), y);
  }
  for (const Resampling& matrix : matrices) {
    if (matrix.outside.empty()) continue;
    fill_outside(matrix, Tensor::scalar(c.attrs()[attr::extrapolation_value]).astype(y.dtype()), y);
  }
}

void resize_grad_kernel(KernelContext& c) {
  const Tensor& dy = c.input(X);
  Tensor& dx = c.output();
  if (dy.size() == 0) return copy_elements(Tensor(dx.dtype(), dx.shape()), dx);
  std::vector<Resampling> matrices = resize_matrices(c, dx.shape(), dy.shape());
  for (Resampling& matrix : matrices) matrix = matrix.transposed();
  interpolate_all(matrices, dy, dx);
}

// Gradients. The region and the scales are taken as fixed.

void resize_gradient(Builder& b, GradContext& g) {
  if (!g.wants(X)) return;
  Attributes attrs = g.attrs();
  attrs.erase(attr::extrapolation_value);
  const OpCall c = g.node().call();
  g.set(X,
        b.op(op::ResizeGrad,
             {g.output_grad(), c.input(Roi), c.input(Scales), c.input(Sizes), c.input(X)}, attrs));
}

void resize_grad_gradient(Builder& b, GradContext& g) {
  if (!g.wants(X)) return;
  g.set(X, b.op(op::Resize, {g.output_grad(), g.input(Roi), g.input(Scales), g.input(Sizes)},
                g.attrs()));
}

// The dense matrix [outputs, inputs] of the i-th resized axis: the identity, with its rows resized.
Value matrix_of_axis(Builder& b, const OpCall& c, int64_t i, const Dim& inputs,
                     const Dim& outputs) {
  const auto with_columns = [&](Input input, int64_t index, double of_columns) {
    const Value of_rows =
        as_type(b, slice_axis(b, c.input(input), 0, index, index + 1), DType::Float32);
    return b.concat({of_rows, filled(b, {1}, of_columns, DType::Float32)}, 0);
  };
  Attributes attrs = c.attrs;
  attrs.erase(attr::axes);
  const ResizeSettings settings(attrs);
  Operands operands(std::vector<Operand>(Sizes + 1));
  const Value index = positions(b, inputs);
  operands[X] = b.cast(b.equal(b.unsqueeze(index, {1}), index), widened(c.input(X).dtype()));
  if (crops(settings) && c.input(Roi)) {
    const int64_t axes = std::ssize(resized_axes(c.attrs, c.input(X).rank()));
    operands[Roi] = b.concat({with_columns(Roi, i, 0), with_columns(Roi, axes + i, 1)}, 0);
  }
  if (c.input(Scales) && is_given(c.input(Scales).type())) {
    operands[Scales] = with_columns(Scales, i, 1);
  } else {
    require(settings.aspect == Aspect::Stretch,
            "with keep_aspect_ratio_policy, the gradient has no form in standard ops");
    operands[Sizes] = Dims{outputs, inputs};
  }
  return b.op(op::Resize, operands, attrs);
}

Results decompose_resize_grad(Builder& b, const OpCall& c) {
  const Dims x = c.input(Original).shape();
  const Dims y = c.input(X).shape();
  const Ints axes = resized_axes(c.attrs, c.input(X).rank());
  const bool by_scales = c.input(Scales) && is_given(c.input(Scales).type());
  const bool knows_scales = by_scales && known_value(c.input(Scales));
  Value dx = widen(b, c.input(X));
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const int64_t axis = axes[i];
    const bool keeps_size =
        by_scales ? knows_scales && known_floats(c.input(Scales))[i] == 1 : x[axis] == y[axis];
    if (keeps_size && !crops(ResizeSettings(c.attrs))) continue;
    const Value matrix = matrix_of_axis(b, c, i, x[axis], y[axis]);
    dx = swap_axes(b, b.matmul(swap_axes(b, dx, axis, -1), matrix), axis, -1);
  }
  return as_type(b, dx, c.input(X).dtype());
}

}  // namespace

std::vector<Resampling> resize_matrices(const KernelContext& c, const Shape& x, const Shape& y) {
  const ResizeSettings settings(c.attrs());
  const Ints axes = resized_axes(c.attrs(), static_cast<int>(x.size()));
  Floats scales = c.has_input(Scales) ? c.floats(Scales) : Floats{};
  if (scales.empty() && !axes.empty() && settings.aspect != Aspect::Stretch) {
    scales.assign(axes.size(), common_scale(settings.aspect, x, axes, c.ints(Sizes)));
  }
  const Floats roi = crops(settings) && c.has_input(Roi) ? c.floats(Roi) : Floats{};
  std::vector<Resampling> matrices;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    ResizedAxis resized{.axis = axis, .input = x[axis], .output = y[axis]};
    resized.numerator = scales.empty() ? static_cast<double>(y[axis]) : scales[i];
    resized.denominator = scales.empty() ? static_cast<double>(x[axis]) : 1;
    if (!roi.empty()) {
      resized.start = roi[i];
      resized.end = roi[axes.size() + i];
    }
    if (resized.numerator != resized.denominator || resized.start != 0 || resized.end != 1) {
      matrices.emplace_back(settings, resized);
    }
  }
  return matrices;
}

void register_resize(OpRegistry& r) {
  r.define(op::Resize).shape(resize_shape).kernel(resize_kernel).gradient(resize_gradient);
  r.define(op::ResizeGrad)
      .shape(resize_grad_shape)
      .kernel(resize_grad_kernel)
      .decompose(decompose_resize_grad)
      .gradient(resize_grad_gradient)
      .shape_only(Original);
}

}  // namespace plait
