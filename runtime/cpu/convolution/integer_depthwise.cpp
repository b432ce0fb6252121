#include "runtime/cpu/convolution/integer_depthwise.h"

#include "base/parallel.h"
#include "op_handles.h"
#include "runtime/cpu/simd/bytes.h"
#include "runtime/cpu/thread_memory.h"

#define PLAIT_EXTRA_TARGETS HWY_AVX3_DL
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/convolution/integer_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/product/formats/integers-inl.h"
#include "runtime/cpu/product/requantizer-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

// The interleaved lines under so many pixels of the image stay in the first-level cache.
constexpr int64_t kPieceColumns = 64;
// All channels go through about so many bytes of the image before the next ones are read.
constexpr int64_t kBytesAtOnce = 32 << 10;

// One axis of a Window.
struct Axis {
  int64_t input = 1, output = 1, stride = 1, dilation = 1, pad = 0;
};

Axis axis_from_end(const Window& w, int back) {
  const int i = w.rank() - back;
  if (i < 0) return {};
  return {w.input[i], w.output[i], w.strides[i], w.dilations[i], w.pads_begin[i]};
}

// The work is patches: a band of lines of the result, by a piece of their pixels.
struct Sweep {
  Sweep(const IntegerDepthwise& filters, const Tensor& x, uint8_t x_zero, const Window& window,
        const Epilogue& epilogue)
      : f(filters),
        epilogue(epilogue),
        image(static_cast<const uint8_t*>(x.raw())),
        flip(sign_flip(x.dtype())),
        zero(x_zero),
        down(axis_from_end(window, 2)),
        across(axis_from_end(window, 1)),
        bands(pieces_for(down.output, f.band_lines)),
        pieces(pieces_for(across.output, kPieceColumns / across.stride)),
        piece_pixels(pieces_for(across.output, pieces)) {}

  // The columns of the image that so many pixels read.
  int64_t span(int64_t pixels) const {
    return (pixels - 1) * across.stride + (f.width - 1) * across.dilation + 1;
  }

  const IntegerDepthwise& f;
  const Epilogue& epilogue;
  const uint8_t* image;
  uint8_t flip, zero;
  Axis down, across;
  int64_t bands, pieces, piece_pixels;
};

// Some channels of one patch after another.
template <class Math, int Vectors>
class ChannelSweep {
 public:
  HWY_INLINE ChannelSweep(const Sweep& sweep, int64_t channel, int64_t size, int32_t* memory)
      : s_(sweep), f_(sweep.f), channel_(channel), size_(size), steps_(memory) {}

  HWY_NOINLINE void run(Range patches) const {
    const Epilogue& e = s_.epilogue;
    const Sums terms{.a_zero = s_.zero, .column_sums = f_.weight_sums.data()};
    const bool in_registers = e.requantizes() && !e.addend.data;
    const Requantizer<Vectors> requantizer(terms, e, channel_, size_);
    int64_t piece = patches.begin % s_.pieces, band = patches.begin / s_.pieces % s_.bands;
    int64_t image = patches.begin / s_.pieces / s_.bands;
    for (int64_t patch = patches.begin; patch < patches.end; ++patch) {
      const int64_t top = band * f_.band_lines, left = piece * s_.piece_pixels;
      const int64_t pixels = std::min(s_.piece_pixels, s_.across.output - left);
      const int64_t span = s_.span(pixels);
      interleave(image, top, left, span);
      for (int64_t line = 0; line < std::min(f_.band_lines, s_.down.output - top); ++line) {
        const int64_t first = (image * s_.down.output + top + line) * s_.across.output + left;
        write_line(requantizer, in_registers, line, first, pixels, span);
      }
      if (++piece == s_.pieces) piece = 0, ++band;
      if (band == s_.bands) band = 0, ++image;
    }
  }

 private:
  static constexpr int64_t kDepth = Math::kStepDepth, kWidth = Vectors * kLanes;

  // Fills steps_, as [step, column, channel].
  HWY_INLINE void interleave(int64_t image, int64_t top, int64_t left, int64_t span) const {
    const int64_t channels = f_.channels, size = size_;
    const uint8_t flip = s_.flip;
    const int64_t start = left * s_.across.stride - s_.across.pad;
    const int64_t begin = std::clamp<int64_t>(-start, 0, span);
    const int64_t end = std::clamp(s_.across.input - start, begin, span);
    HWY_ALIGN uint8_t padding[kByteLanes];
    hn::Store(hn::Set(kByteTag, s_.zero ^ flip), kByteTag, padding);
    const Int32s blank = hn::BitCast(kIntTag, hn::Set(Math::kRowTag, s_.zero));
    int32_t* to = steps_;
    const auto pad = [&](int64_t columns) HWY_ATTR PLAIT_INLINED {
      for (int64_t i = 0; i < columns * Vectors; ++i, to += kLanes) store(blank, to);
    };
    for (int64_t step = 0; step < f_.steps; ++step) {
      const uint8_t* rows[kDepth];
      int64_t strides[kDepth];
      PLAIT_UNROLLED
      for (int i = 0; i < kDepth; ++i) {
        const int64_t line =
            top * s_.down.stride - s_.down.pad + (step * kDepth + i) * s_.down.dilation;
        const bool is_inside = 0 <= line && line < s_.down.input;
        const int64_t pixel = (image * s_.down.input + line) * s_.across.input + start + begin;
        rows[i] = is_inside ? s_.image + pixel * channels + channel_ : padding;
        strides[i] = is_inside ? channels : 0;
      }
      pad(begin);
      for (int64_t column = begin; column < end; ++column) {
        Int32s steps[Vectors];
        Math::join(rows, flip, size, steps);
        PLAIT_UNROLLED
        for (int v = 0; v < Vectors; ++v, to += kLanes) store(steps[v], to);
        PLAIT_UNROLLED
        for (int i = 0; i < kDepth; ++i) rows[i] += strides[i];
      }
      pad(span - end);
    }
  }

  // Calls emit(sums) for each pixel in turn. The sums start from `initial`.
  template <class Emit>
  HWY_INLINE void filter_line(int64_t line, int64_t pixels, int64_t span,
                              const Int32s (&initial)[Vectors], const Emit& emit) const {
    const int64_t steps = f_.steps, width = f_.width, tap_size = f_.weights.dim(-1);
    const int64_t pixel_stride = s_.across.stride * kWidth,
                  tap_stride = s_.across.dilation * kWidth;
    const auto* first_weights =
        static_cast<const int32_t*>(f_.weights.raw()) + line * steps * width * tap_size + channel_;
    const int32_t* window = steps_;
    // Several pixels at once share each weight, and hide one another's latency.
    const auto filter = [&]<int Pixels>() HWY_ATTR PLAIT_INLINED {
      Int32s sums[Pixels][Vectors];
      PLAIT_UNROLLED
      for (int p = 0; p < Pixels; ++p) {
        PLAIT_UNROLLED
        for (int v = 0; v < Vectors; ++v) sums[p][v] = initial[v];
      }
      const int32_t *weights = first_weights, *column = window;
      // One loop over all taps: with two, the compiler copies the sums between them.
      int64_t taps_left = steps * width, columns_left = width;
      do {
        PLAIT_UNROLLED
        for (int v = 0; v < Vectors; ++v) {
          const auto w = hn::BitCast(Math::kWeightTag, load(weights + v * kLanes));
          PLAIT_UNROLLED
          for (int p = 0; p < Pixels; ++p) {
            const auto x = hn::BitCast(Math::kRowTag, load(column + p * pixel_stride + v * kLanes));
            sums[p][v] = Math::mul_add(x, w, sums[p][v]);
          }
        }
        weights += tap_size, column += tap_stride;
        if (--columns_left == 0) columns_left = width, column += span * kWidth - width * tap_stride;
      } while (--taps_left > 0);
      PLAIT_UNROLLED
      for (int p = 0; p < Pixels; ++p) emit(sums[p]);
      window += Pixels * pixel_stride;
    };
    constexpr int kPixels = Vectors <= 2 ? kPanelVectors : kPanelVectors - 1;
    for (; pixels >= kPixels; pixels -= kPixels) filter.template operator()<kPixels>();
    for (; pixels > 0; --pixels) filter.template operator()<1>();
  }

  // An epilogue that takes more than registers gets the sums through memory, with their offsets.
  HWY_INLINE void write_line(const Requantizer<Vectors>& r, bool in_registers, int64_t line,
                             int64_t first, int64_t pixels, int64_t span) const {
    const Epilogue& e = s_.epilogue;
    const int64_t channels = f_.channels, size = size_;
    HWY_ALIGN int32_t totals[kPieceColumns * kWidth];
    int32_t* total = totals;
    uint8_t* start = static_cast<uint8_t*>(e.y) + first * channels + channel_;
    uint8_t* y = start;
    filter_line(line, pixels, span, r.offsets, [&](Int32s(&sums)[Vectors]) HWY_ATTR PLAIT_INLINED {
      if (HWY_LIKELY(in_registers)) {
        Vec steps[Vectors];
        PLAIT_UNROLLED
        for (int v = 0; v < Vectors; ++v) steps[v] = r.steps(v, sums[v]);
        store_bytes<Vectors>(r.quantizer(steps), y, size);
        y += channels;
      } else {
        PLAIT_UNROLLED
        for (int v = 0; v < Vectors; ++v, total += kLanes) store(sums[v], total);
      }
    });
    if (!in_registers) {
      Epilogue rest = e.from(first, channel_);
      rest.integer_bias = {};
      simd::finish({totals, kWidth, DType::Int32}, rest, pixels, size);
    } else if (e.table) {
      simd::look_up(e.table, start, start, pixels, channels, size);
    }
  }

  const Sweep& s_;
  const IntegerDepthwise& f_;
  const int64_t channel_, size_;
  int32_t* steps_;
};

template <class Math>
void sweep_patches(const Sweep& s, Range patches) {
  static thread_local ThreadMemory memory;
  const int64_t span = s.span(s.piece_pixels);
  auto* steps = reinterpret_cast<int32_t*>(memory.floats(s.f.steps * span * kByteLanes));
  const int64_t patch_bytes = s.f.band_lines * s.down.stride * span * s.f.channels;
  const int64_t at_once = pieces_for(kBytesAtOnce, patch_bytes) + 1;
  for (int64_t begin = patches.begin; begin < patches.end; begin += at_once) {
    for_each_byte_vector(s.f.channels, [&]<int Vectors>(int64_t channel, int64_t size) HWY_ATTR {
      ChannelSweep<Math, Vectors>(s, channel, size, steps)
          .run({begin, std::min(begin + at_once, patches.end)});
    });
  }
}

}  // namespace

// The largest size of weights whose steps can be bytes.
int largest_byte_weight() {
  return ByteMath<>::kPairsSaturate && !(kMayHaveAvxVnni && has_avx_vnni()) ? 64 : 128;
}

void integer_depthwise(const IntegerDepthwise& filters, const Tensor& x, uint8_t x_zero,
                       const Window& window, const Epilogue& epilogue) {
  auto* sweep_some = sweep_patches<ShortMath>;
  if (filters.step_depth == 4) {
    sweep_some = kMayHaveAvxVnni && has_avx_vnni() ? sweep_patches<ByteMath<kMayHaveAvxVnni>>
                                                   : sweep_patches<ByteMath<>>;
  }
  const Sweep s(filters, x, x_zero, window, epilogue);
  const int64_t outputs = filters.band_lines * s.piece_pixels * filters.channels;
  parallel_for(x.dim(0) * s.bands * s.pieces, outputs * (filters.steps * filters.width + 5) / 4,
               [&](int64_t begin, int64_t end) { sweep_some(s, {begin, end}); });
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(int, largest_byte_weight, (), ())
PLAIT_DISPATCH(void, integer_depthwise,
               (const IntegerDepthwise& filters, const Tensor& x, uint8_t x_zero,
                const Window& window, const Epilogue& epilogue),
               (filters, x, x_zero, window, epilogue))
}  // namespace plait::cpu::simd

namespace plait::cpu {

bool IntegerDepthwise::suits(const Tensor& w, const Attributes& attrs) {
  // Beyond these, most of what is interleaved would go unread.
  constexpr int64_t kLongestStride = 16, kLongestDilation = 64;
  const int64_t groups = attrs[attr::group];
  return is_integer(w.dtype()) && groups > 1 && w.dim(0) == groups && w.dim(1) == 1 &&
         w.rank() <= 4 && attrs.ints_or(attr::strides, {1}).back() <= kLongestStride &&
         attrs.ints_or(attr::dilations, {1}).back() <= kLongestDilation;
}

IntegerDepthwise::IntegerDepthwise(const Tensor& w, const WeightMatrix& quantization,
                                   const Attributes& attrs)
    : channels(w.dim(0)), height(w.dim(-2)), width(w.dim(-1)), weight_sums(channels) {
  const int64_t taps = height * width;
  Tensor centred = w.astype(DType::Int32).clone();
  int32_t* values = centred.data<int32_t>();
  const int largest = simd::largest_byte_weight();
  step_depth = 4;
  for (int64_t i = 0; i < w.size(); ++i) {
    values[i] -= static_cast<int32_t>(quantization.zero_point(i / taps));
    weight_sums[i / taps] += values[i];
    if (values[i] < -largest || values[i] > std::min(largest, 127)) step_depth = 2;
  }
  steps = pieces_for(height, step_depth);
  const int64_t stride = attrs.ints_or(attr::strides, {1})[0];
  const bool shares = w.rank() == 4 && attrs.ints_or(attr::dilations, {1})[0] == 1;
  band_lines = shares ? (steps * step_depth - height) / stride + 1 : 1;

  const int64_t padded = simd::whole_vectors(channels);
  weights = Tensor(DType::Int32, {band_lines, steps, width, padded});
  for (int64_t line = 0; line < band_lines; ++line) {
    for (int64_t i = 0; i < w.size(); ++i) {
      const int64_t row = line * stride + i % taps / width;
      const int64_t step = ((line * steps + row / step_depth) * width + i % width) * padded;
      const int64_t place = (step + i / taps) * step_depth + row % step_depth;
      if (step_depth == 4) {
        static_cast<int8_t*>(weights.raw())[place] = static_cast<int8_t>(values[i]);
      } else {
        static_cast<int16_t*>(weights.raw())[place] = static_cast<int16_t>(values[i]);
      }
    }
  }
}

void IntegerDepthwise::run(const Tensor& x, uint8_t x_zero, const Window& window,
                           const Epilogue& epilogue) const {
  simd::integer_depthwise(*this, x, x_zero, window, epilogue);
}

}  // namespace plait::cpu
#endif
