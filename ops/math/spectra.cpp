// DFT and STFT. The last axis of a signal holds a real part, or a real and an imaginary one.
#include <algorithm>

#include "base/parallel.h"
#include "ops/math/families.h"
#include "ops/math/fourier.h"

namespace plait {
namespace {

void require_parts(const Dims& shape) {
  require(shape.size() >= 2 && (may_equal(shape.back(), 1) || may_equal(shape.back(), 2)),
          "needs a signal whose last axis has size 1 (real) or 2 (complex), got shape {}", shape);
}

// DFT

enum DftInput { Signal, Length, Axis };

int signal_axis(int64_t given, int rank) {
  const int axis = normalize_axis(given, rank);
  require(axis != rank - 1, "axis {} holds the real and imaginary parts, not the signal", given);
  return axis;
}

void dft_shape(ShapeContext& c) {
  const Dims& input = c.shape(Signal);
  require_parts(input);
  const bool onesided = c.attrs()[attr::onesided];
  const bool real_result = onesided && c.attrs()[attr::inverse];
  Dims shape = unknown_dims(input.size());
  shape.back() = real_result ? 1 : 2;
  c.set_shape(0, shape);  // This much holds whatever the axis is.

  if (c.has_input(Axis)) require_one_element(c, Axis, "axis");
  const int axis = signal_axis(c.has_input(Axis) ? c.ints(Axis)[0] : -2, c.rank(Signal));
  Dim length = real_result ? 2 * (input[axis] - 1) : input[axis];
  if (c.has_input(Length)) length = single_size(c, Length, "length");
  require(!provably_le(length, 0), "the length must be positive, got {}", length);
  std::copy(input.begin(), input.end() - 1, shape.begin());
  shape[axis] = onesided && !real_result ? length / 2 + 1 : length;
  c.set_shape(0, std::move(shape));
}

/// Transforms single signals. An inverse is the conjugate of the conjugate's transform, over n.
class LineTransform {
 public:
  LineTransform(int64_t length, bool inverse, bool half_spectrum)
      : transform_(length),
        inverse_(inverse),
        half_spectrum_(half_spectrum),
        reals_(length),
        signal_(length),
        spectrum_(length) {}

  /// Reads `count` samples of `parts` numbers, `step` samples apart. Missing samples are 0.
  template <class T>
  void run(const T* x, int64_t count, int64_t step, int64_t parts) {
    const int64_t length = std::ssize(signal_);
    count = std::min(count, half_spectrum_ ? length / 2 + 1 : length);
    if (parts == 1 && !half_spectrum_) {
      for (int64_t i = 0; i < count; ++i) reals_[i] = x[i * step];
      return transform_(reals_.data(), spectrum_.data());
    }
    for (int64_t i = 0; i < count; ++i, x += step * parts) {
      const double imaginary = parts == 2 ? x[1] : 0;
      signal_[i] = {x[0], inverse_ ? -imaginary : imaginary};
      if (half_spectrum_ && i > 0) signal_[length - i] = std::conj(signal_[i]);
    }
    transform_(signal_.data(), spectrum_.data());
  }

  template <class T>
  void write(T* y, int64_t count, int64_t step, int64_t parts) const {
    const double scale = inverse_ ? 1 / static_cast<double>(spectrum_.size()) : 1;
    for (int64_t i = 0; i < count; ++i, y += step * parts) {
      y[0] = static_cast<T>(spectrum_[i].real() * scale);
      if (parts == 2) y[1] = static_cast<T>(spectrum_[i].imag() * (inverse_ ? -scale : scale));
    }
  }

 private:
  FourierTransform transform_;
  bool inverse_;
  /// Whether the input is the first half of a real signal's spectrum, which the rest mirrors.
  bool half_spectrum_;
  std::vector<double> reals_;
  std::vector<Complex> signal_;
  std::vector<Complex> spectrum_;
};

void dft_kernel(KernelContext& c) {
  const Tensor& x = c.input(Signal);
  Tensor& y = c.output();
  const int axis = signal_axis(c.has_input(Axis) ? c.ints(Axis)[0] : -2, x.rank());
  const bool inverse = c.attrs()[attr::inverse];
  const bool half_spectrum = inverse && c.attrs()[attr::onesided];
  const int64_t given = x.dim(axis);
  const int64_t made = y.dim(axis);
  const int64_t default_length = inverse ? made : given;
  const int64_t length = c.has_input(Length) ? c.ints(Length)[0] : default_length;
  const AroundAxis around(y.shape(), axis);
  const int64_t step = around.inner / y.dim(-1);

  dispatch_float(x.dtype(), [&]<class T>() {
    parallel_for(around.outer * step, 32 * length, [&](int64_t begin, int64_t end) {
      LineTransform transform(length, inverse, half_spectrum);
      for (int64_t line = begin; line < end; ++line) {
        const auto first = [&](int64_t count) { return line / step * count * step + line % step; };
        transform.run(x.data<T>() + first(given) * x.dim(-1), given, step, x.dim(-1));
        transform.write(y.data<T>() + first(made) * y.dim(-1), made, step, y.dim(-1));
      }
    });
  });
}

/// How often each bin of a half spectrum counts in the whole: once if it mirrors itself, else
/// twice. The result broadcasts against the half spectrum.
Value mirror_counts(Builder& b, const Value& half, const Value& axis, const Value& length) {
  const Value bins = b.range(0, length / 2 + 1, 1);
  const Value counts = b.cast(b.equal(b.mod(bins * 2, length), 0), half.dtype());
  const Value rank = b.size(b.shape(half));
  const Value is_signal_axis = b.equal(b.range(0, rank, 1), b.mod(axis, rank));
  return b.reshape(2 - counts, b.where(is_signal_axis, b.size(bins), 1));
}

// The transform is linear, and its adjoint is the transform in the other direction, rescaled.
void dft_gradient(Builder& b, GradContext& g) {
  const Value x = g.input(Signal);
  const bool inverse = g.attrs()[attr::inverse];
  const bool real_result = inverse && g.attrs()[attr::onesided];
  const auto integer = [&](const Value& v) { return as_type(b, as_scalar(b, v), DType::Int64); };
  const Value axis = g.input(Axis) ? integer(g.input(Axis)) : scalar(b, -2, DType::Int64);
  const Value length = g.input(Length) ? integer(g.input(Length))
                                       : b.gather(b.shape(inverse ? g.output() : x), axis);

  const Value dy = widen(b, g.output_grad());
  Value dx = b.dft(dy, length, axis, {.inverse = !inverse, .onesided = real_result});
  const Value scale = b.cast(length, dy.dtype());
  dx = inverse ? dx / scale : dx * scale;
  if (real_result) dx = dx * mirror_counts(b, dx, axis, length);
  // Samples that were cut off get zeros; padding, and a real signal's imaginary parts, are dropped.
  const Value growth = b.shape(x) - b.shape(dx);
  dx = b.pad(dx, b.concat({b.zeros_like(growth), growth}, 0));
  g.set(Signal, as_type(b, reshape_like(b, dx, x), x.dtype()));
}

// STFT. PyTorch exports a real signal without its last axis.

enum StftInput { FrameStep = 1, Window, FrameLength };

void stft_shape(ShapeContext& c) {
  c.set_shape(0, {Dim::unknown(), Dim::unknown(), Dim::unknown(), 2});
  const Dims& signal = c.shape(Signal);
  require(signal.size() == 2 || signal.size() == 3,
          "needs a signal of shape [batch, samples, 1 or 2], got {}", signal);
  if (signal.size() == 3) require_parts(signal);

  Dim length = c.has_input(FrameLength) ? single_size(c, FrameLength, "frame_length") : signal[1];
  if (c.has_input(Window)) {
    const Dims& window = c.shape(Window);
    require(window.size() == 1, "the window must be a vector, got shape {}", window);
    require(!c.has_input(FrameLength) || may_equal(window[0], length),
            "the window has {} elements, but frame_length is {}", window[0], length);
    length = window[0];
  }
  const Dim step = single_size(c, FrameStep, "frame_step");
  require(step != 0 && length != 0, "frames need a positive step and length, got {} and {}", step,
          length);
  require(!provably_less(signal[1], length), "a signal of {} samples is shorter than a frame of {}",
          signal[1], length);
  const Dim bins = c.attrs()[attr::onesided] ? length / 2 + 1 : length;
  c.set_shape(0, {signal[0], (signal[1] - length) / step + 1, bins, 2});
}

Results decompose_stft(Builder& b, const OpCall& c) {
  Value signal = widen(b, c.input(Signal));
  if (signal.rank() == 2) signal = b.unsqueeze(signal, {2});
  const auto integer = [&](const Value& v) { return as_type(b, as_scalar(b, v), DType::Int64); };
  const Value samples = integer(size_along(b, signal, 1));
  const Value window = c.input(Window);
  Value length = window ? b.size(window) : samples;
  if (!window && c.input(FrameLength)) length = integer(c.input(FrameLength));

  const Value starts = b.range(0, samples - length + 1, integer(c.input(FrameStep)));
  Value frames = b.gather(signal, b.unsqueeze(starts, {1}) + b.range(0, length, 1), {.axis = 1});
  if (window) frames = frames * b.unsqueeze(widen(b, window), {1});
  const Value spectra = b.dft(frames, {}, {}, {.onesided = c.attrs[attr::onesided]});
  return as_type(b, spectra, c.input(Signal).dtype());
}

}  // namespace

void register_spectrum_ops(OpRegistry& r) {
  r.define(op::DFT).shape(dft_shape).kernel(dft_kernel).gradient(dft_gradient).with(Trait::Widened);
  r.define(op::STFT).shape(stft_shape).decompose(decompose_stft);
}

}  // namespace plait
