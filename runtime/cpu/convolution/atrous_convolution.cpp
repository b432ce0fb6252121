#include "runtime/cpu/convolution/atrous_convolution.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "op_handles.h"

namespace plait::cpu {

bool AtrousConvolution::suits(const Tensor& w, const Attributes& attrs, DType precision) {
  // Each tap's sums are added to the result in a pass, which a deep product must pay for.
  constexpr int64_t kLeastDilation = 4, kFewestChannels = 128;
  if (w.dtype() != DType::Float32 || precision != DType::Float32 || w.rank() != 4) return false;
  // An infinite weight makes NaN of the padding.
  const auto is_finite = [](float weight) { return std::isfinite(weight); };
  return attrs[attr::group] == 1 && w.dim(1) >= kFewestChannels && w.dim(2) * w.dim(3) > 1 &&
         attrs.ints_or(attr::strides, {1, 1}) == Ints{1, 1} &&
         std::ranges::min(attrs.ints_or(attr::dilations, {1, 1})) >= kLeastDilation &&
         std::ranges::all_of(w.values<float>(), is_finite);
}

AtrousConvolution::AtrousConvolution(const Tensor& w) : filters_(w.dim(0)), channels_(w.dim(1)) {
  const int64_t taps = w.dim(2) * w.dim(3);
  const float* weights = w.data<float>();
  std::vector<float> matrix(filters_ * channels_);
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t i = 0; i < std::ssize(matrix); ++i) matrix[i] = weights[i * taps + tap];
    taps_.emplace_back(WeightMatrix{{matrix.data(), 1, channels_}, channels_, filters_});
  }
}

void AtrousConvolution::run(const Tensor& x, const Window& w, float* scratch,
                            const Epilogue& epilogue) const {
  const int64_t images = x.dim(0), pixels = images * product(w.output);
  const int64_t pixel_bytes = channels_ * sizeof(float), line_bytes = w.input[1] * pixel_bytes;
  float *sums = scratch, *part = scratch + pixels * filters_;
  std::fill_n(sums, pixels * filters_, 0.0f);
  for (int64_t tap = 0; tap < std::ssize(taps_); ++tap) {
    // Along each axis: from an output to its input, and the outputs for which that is inside.
    int64_t shift[2];
    Range inside[2];
    for (const int axis : {0, 1}) {
      const int64_t index = axis == 0 ? tap / w.kernel[1] : tap % w.kernel[1];
      shift[axis] = index * w.dilations[axis] - w.pads_begin[axis];
      inside[axis] = {std::max<int64_t>(-shift[axis], 0),
                      std::min(w.output[axis], w.input[axis] - shift[axis])};
    }
    const int64_t height = inside[0].size(), width = inside[1].size();
    if (height <= 0 || width <= 0) continue;
    const Patches patches{
        {images, height, width}, {w.input[0] * line_bytes, line_bytes, pixel_bytes}, {0}};
    const int64_t first = (inside[0].begin + shift[0]) * w.input[1] + inside[1].begin + shift[1];
    multiply({.m = images * height * width,
              .n = filters_,
              .k = channels_,
              .a = {.data = x.data<float>() + first * channels_},
              .patches = &patches,
              .packed_b = taps_[tap],
              .epilogue = {.y = part, .stride = filters_}});
    parallel_for(images * height, width * filters_ / 4, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const int64_t row = line / height * w.output[0] + inside[0].begin + line % height;
        float* to = sums + (row * w.output[1] + inside[1].begin) * filters_;
        const simd::MapOperand addends[] = {{to}, {part + line * width * filters_}};
        simd::map({simd::MapOp::Add}, addends, to, width * filters_);
      }
    });
  }
  parallel_for(pixels, filters_, [&](int64_t begin, int64_t end) {
    simd::finish({sums + begin * filters_, filters_}, epilogue.from(begin, 0), end - begin,
                 filters_);
  });
}

}  // namespace plait::cpu
