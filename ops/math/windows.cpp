// The weights that signal processing multiplies by: windows, and the mel matrix.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/math/families.h"
#include "ops/math/mel.h"

namespace plait {
namespace {

void set_output_type(ShapeContext& c) {
  const DType dtype = c.attrs()[attr::output_datatype];
  require(is_float(dtype) || is_integer(dtype), "output_datatype must be numeric, got {}", dtype);
  c.set_dtype(0, dtype);
}

void window_shape(ShapeContext& c) {
  set_output_type(c);
  c.set_shape(0, {single_size(c, 0, "size")});
}

/// w[i] = sum over k of coefficients[k] cos(2 pi k i / period).
Decomposition cosine_window(Floats coefficients) {
  return [coefficients = std::move(coefficients)](Builder& b, const OpCall& c) -> Results {
    const Value size = as_type(b, as_scalar(b, c.input(0)), DType::Int64);
    const Value period = b.cast(c.attrs[attr::periodic] ? size : b.sub(size, 1), DType::Float64);
    // A symmetric window of one sample is its own middle.
    const Value fraction =
        b.where(b.equal(period, 0), 0.5, b.cast(b.range(0, size, 1), DType::Float64) / period);
    Value window = scalar(b, coefficients[0], DType::Float64);
    for (size_t k = 1; k < coefficients.size(); ++k) {
      const Value angle = fraction * (2 * std::numbers::pi * static_cast<double>(k));
      window = window + b.cos(angle) * coefficients[k];
    }
    return as_type(b, window, c.attrs[attr::output_datatype]);
  };
}

enum MelInput { MelBins, DftLength, SampleRate, LowerHertz, UpperHertz };

void mel_shape(ShapeContext& c) {
  set_output_type(c);
  require_one_element(c, SampleRate, "sample_rate");
  require_one_element(c, LowerHertz, "lower_hertz");
  require_one_element(c, UpperHertz, "upper_hertz");
  c.set_shape(
      0, {single_size(c, DftLength, "dft_length") / 2 + 1, single_size(c, MelBins, "mel_bins")});
}

void mel_kernel(KernelContext& c) {
  const Ints corners = mel_triangle_corners(c);
  Tensor matrix(DType::Float64, c.output().shape());
  const int64_t columns = matrix.dim(1);
  for (int64_t column = 0; column < columns; ++column) {
    double* weights = matrix.data<double>() + column;
    const int64_t start = corners[column];
    const int64_t peak = corners[column + 1];
    const int64_t end = corners[column + 2];
    for (int64_t bin = start; bin < end; ++bin) {
      const int64_t foot = bin < peak ? start : end;
      weights[bin * columns] = static_cast<double>(bin - foot) / static_cast<double>(peak - foot);
    }
    weights[peak * columns] = 1;
  }
  convert(matrix, c.output());
}

}  // namespace

Ints mel_triangle_corners(const KernelContext& c) {
  const double rate = c.floats(SampleRate)[0];
  const double lower = c.floats(LowerHertz)[0];
  const double upper = c.floats(UpperHertz)[0];
  const double bins_in_rate = c.floats(DftLength)[0] + 1;
  const auto bin_of = [&](double hertz) { return std::floor(bins_in_rate * hertz / rate); };
  require(rate > 0 && 0 <= lower && lower <= upper && std::isfinite(bin_of(upper)),
          "needs 0 <= lower_hertz <= upper_hertz and a positive sample rate, got {}, {} and {}",
          lower, upper, rate);
  require(upper <= rate / 2 || bin_of(upper) < static_cast<double>(c.output().dim(0)),
          "upper_hertz is {}, beyond half the sample rate of {}", upper, rate);

  const auto mel_of = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  Ints corners(c.output().dim(1) + 2);
  const double step = (mel_of(upper) - mel_of(lower)) / static_cast<double>(corners.size());
  for (size_t i = 0; i < corners.size(); ++i) {
    const double mel = mel_of(lower) + static_cast<double>(i) * step;
    const auto bin = static_cast<int64_t>(bin_of(700 * (std::pow(10, mel / 2595) - 1)));
    corners[i] = std::clamp<int64_t>(bin, 0, c.output().dim(0) - 1);
  }
  return corners;
}

void register_window_ops(OpRegistry& r) {
  r.define(op::HannWindow).shape(window_shape).decompose(cosine_window({0.5, -0.5}));
  r.define(op::HammingWindow).shape(window_shape).decompose(cosine_window({25.0 / 46, -21.0 / 46}));
  r.define(op::BlackmanWindow).shape(window_shape).decompose(cosine_window({0.42, -0.5, 0.08}));
  r.define(op::MelWeightMatrix)
      .shape(mel_shape)
      .kernel(mel_kernel)
      .no_gradient("its edges are rounded to whole bins");
}

}  // namespace plait
