#include "ops/nn/resampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "ops/nn/formulas.h"

namespace plait {
namespace {

using Coordinates = ResizeSettings::Coordinates;
using Mode = ResizeSettings::Mode;
using Rounding = ResizeSettings::Rounding;

// Where output i lies, counted in inputs.
double source_coordinate(const ResizeSettings& s, const ResizedAxis& a, double i) {
  const auto unscaled = [&](double x) {
    const double exact = x * a.denominator / a.numerator;
    // A float32 scale such as 1/3 is a little off, which would pick the wrong neighbour. Rounding
    // the quotient as well undoes that.
    constexpr double kFloatPrecise = 1 << 20;
    const bool rounds = s.mode == Mode::Nearest && a.denominator == 1 && exact < kFloatPrecise;
    return rounds ? static_cast<float>(exact) : exact;
  };
  const auto last_input = static_cast<double>(a.input - 1);
  const auto last_output = static_cast<double>(a.output - 1);
  switch (s.coordinates) {
    case Coordinates::HalfPixel:
      return unscaled(i + 0.5) - 0.5;
    case Coordinates::HalfPixelSymmetric:
      return last_input / 2 + unscaled(i - last_output / 2);
    case Coordinates::PytorchHalfPixel:
      return a.output > 1 ? unscaled(i + 0.5) - 0.5 : 0;
    case Coordinates::HalfPixelForNearest:
      return unscaled(i + 0.5);
    case Coordinates::AlignCorners:
      return a.output > 1 ? i * last_input / last_output : 0;
    case Coordinates::Asymmetric:
      return unscaled(i);
    case Coordinates::CropAndResize:
      break;
  }
  if (a.output == 1) return std::midpoint(a.start, a.end) * last_input;
  return std::lerp(a.start * last_input, a.end * last_input, i / last_output);
}

double nearest(Rounding rounding, double x) {
  if (rounding == Rounding::HalfDown) return std::ceil(x - 0.5);
  if (rounding == Rounding::HalfUp) return std::floor(x + 0.5);
  return rounding == Rounding::Down ? std::floor(x) : std::ceil(x);
}

// The triangle, or Keys' cubic.
double filter(const ResizeSettings& s, double distance) {
  const double t = std::abs(distance);
  if (s.mode == Mode::Linear) return std::max(1 - t, 0.0);
  if (t <= 1) return ((s.cubic_a + 2) * t - (s.cubic_a + 3)) * t * t + 1;
  return t < 2 ? s.cubic_a * (t - 1) * (t - 2) * (t - 2) : 0;
}

int64_t clamped(double position, int64_t size) {
  return static_cast<int64_t>(std::clamp(position, 0.0, static_cast<double>(size - 1)));
}

// Adds one row, whose weights sum to 1. Antialiasing widens the filter by the factor of shrinking.
void add_filter_row(const ResizeSettings& s, const ResizedAxis& a, double centre,
                    std::vector<Resampling::Entry>& entries) {
  const double width = s.antialias ? std::max(a.denominator / a.numerator, 1.0) : 1;
  const double radius = (s.mode == Mode::Linear ? 1 : 2) * width;
  const size_t first = entries.size();
  double total = 0;
  for (auto i = static_cast<int64_t>(std::ceil(centre - radius)); i <= centre + radius; ++i) {
    const double weight = filter(s, (static_cast<double>(i) - centre) / width);
    // A weight of 0 is left out, or an infinite neighbour would make the result NaN.
    if (weight == 0 || (s.exclude_outside && (i < 0 || i >= a.input))) continue;
    entries.push_back({std::clamp<int64_t>(i, 0, a.input - 1), weight});
    total += weight;
  }
  for (size_t i = first; i < entries.size(); ++i) entries[i].weight /= total;
}

// Views x and y as [outer, size along the axis, inner], and calls body(x, y, inner, first, last) on
// each slab, or on the rows of it from `first` to `last` that one thread has. y points at the
// first.
template <class T, class F>
void for_each_slab(const Resampling& matrix, const Tensor& x, Tensor& y, const F& body) {
  const std::span<const int64_t> shape = y.shape();
  const int64_t inner = product(shape.subspan(matrix.axis + 1)), rows = matrix.outputs();
  const int64_t cost = std::ssize(matrix.entries) / std::max<int64_t>(rows, 1) * inner + 1;
  parallel_for(product(shape.first(matrix.axis + 1)), cost, [&](int64_t begin, int64_t end) {
    for (int64_t slab = begin / rows; slab * rows < end; ++slab) {
      const int64_t first = std::max(begin, slab * rows), last = std::min(end, (slab + 1) * rows);
      body(static_cast<const T*>(x.raw()) + slab * matrix.inputs * inner,
           static_cast<T*>(y.raw()) + first * inner, inner, first - slab * rows,
           last - slab * rows);
    }
  });
}

template <class T>
void interpolate_slab(const Resampling& matrix, const T* x, T* y, int64_t inner, int64_t first,
                      int64_t last) {
  const Resampling::Entry* entry = matrix.entries.data() + matrix.starts[first];
  for (int64_t i = first; i < last; ++i, y += inner) {
    const Resampling::Entry* row_end = matrix.entries.data() + matrix.starts[i + 1];
    if (inner == 1) {
      T sum = 0;
      for (; entry != row_end; ++entry) sum += static_cast<T>(entry->weight) * x[entry->source];
      *y = sum;
      continue;
    }
    if (row_end - entry >= 2) {
      const T *a = x + entry[0].source * inner, *b = x + entry[1].source * inner;
      const auto of_a = static_cast<T>(entry[0].weight), of_b = static_cast<T>(entry[1].weight);
#pragma omp simd
      for (int64_t j = 0; j < inner; ++j) y[j] = of_a * a[j] + of_b * b[j];
      entry += 2;
    } else {
      std::fill_n(y, inner, T(0));
    }
    for (; entry != row_end; ++entry) {
      const auto weight = static_cast<T>(entry->weight);
      const T* source = x + entry->source * inner;
#pragma omp simd
      for (int64_t j = 0; j < inner; ++j) y[j] += weight * source[j];
    }
  }
}

template <class E>
E choose(const Attributes& attrs, AttributeHandle<std::string> name,
         std::initializer_list<std::string_view> allowed) {
  return static_cast<E>(choice(attrs, name, allowed));
}

}  // namespace

ResizeSettings::ResizeSettings(const Attributes& attrs)
    : mode(choose<Mode>(attrs, attr::mode, {"nearest", "linear", "cubic"})),
      coordinates(choose<Coordinates>(
          attrs, attr::coordinate_transformation_mode,
          {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
           "align_corners", "asymmetric", "tf_crop_and_resize"})),
      rounding(choose<Rounding>(attrs, attr::nearest_mode,
                                {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
      aspect(choose<Aspect>(attrs, attr::keep_aspect_ratio_policy,
                            {"stretch", "not_larger", "not_smaller"})),
      antialias(attrs[attr::antialias]),
      exclude_outside(attrs[attr::exclude_outside]),
      cubic_a(attrs[attr::cubic_coeff_a]) {}

Resampling::Resampling(const ResizeSettings& settings, const ResizedAxis& resized)
    : axis(resized.axis), inputs(resized.input), starts{0} {
  for (int64_t i = 0; i < resized.output; ++i) {
    const double at = source_coordinate(settings, resized, static_cast<double>(i));
    const bool is_inside = 0 <= at && at <= static_cast<double>(inputs - 1);
    if (settings.coordinates == Coordinates::CropAndResize && !is_inside) {
      outside.push_back(i);
    } else if (settings.mode == Mode::Nearest) {
      entries.push_back({clamped(nearest(settings.rounding, at), inputs), 1});
    } else {
      add_filter_row(settings, resized, at, entries);
    }
    starts.push_back(std::ssize(entries));
  }
}

Resampling Resampling::transposed() const {
  Resampling result = *this;
  result.inputs = outputs();
  result.outside.clear();
  result.starts.assign(inputs + 1, 0);
  for (const Entry& entry : entries) ++result.starts[entry.source + 1];
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  Ints next = result.starts;
  for (int64_t row = 0; row < outputs(); ++row) {
    for (int64_t i = starts[row]; i < starts[row + 1]; ++i) {
      result.entries[next[entries[i].source]++] = {row, entries[i].weight};
    }
  }
  return result;
}

void interpolate(const Resampling& matrix, const Tensor& x, Tensor& y) {
  dispatch_float(y.dtype(), [&]<class T>() {
    for_each_slab<T>(matrix, x, y, [&](auto... slab) { interpolate_slab<T>(matrix, slab...); });
  });
}

void copy_nearest(const Resampling& matrix, const Tensor& x, Tensor& y) {
  // An empty row takes the first input, until fill_outside() replaces it.
  Ints sources(matrix.outputs());
  for (int64_t i = 0; i < matrix.outputs(); ++i) {
    if (matrix.starts[i] < matrix.starts[i + 1])
      sources[i] = matrix.entries[matrix.starts[i]].source;
  }
  dispatch_size(y.dtype(), [&]<class T>() {
    for_each_slab<T>(matrix, x, y,
                     [&](const T* from, T* to, int64_t inner, int64_t first, int64_t last) {
                       const std::span some(sources.data() + first, sources.data() + last);
                       if (inner == 1) {
                         for (const int64_t source : some) *to++ = from[source];
                       } else {
                         for (const int64_t source : some)
                           to = std::copy_n(from + source * inner, inner, to);
                       }
                     });
  });
}

void fill_outside(const Resampling& matrix, const Tensor& scalar, Tensor& y) {
  const std::span<const int64_t> shape = y.shape();
  const int64_t outer = product(shape.first(matrix.axis));
  const int64_t inner = product(shape.subspan(matrix.axis + 1));
  dispatch_size(y.dtype(), [&]<class T>() {
    for (int64_t slab = 0; slab < outer; ++slab) {
      for (const int64_t i : matrix.outside) {
        std::fill_n(static_cast<T*>(y.raw()) + (slab * matrix.outputs() + i) * inner, inner,
                    *static_cast<const T*>(scalar.raw()));
      }
    }
  });
}

}  // namespace plait
