#include "runtime/cpu/convolution/direct_convolution.h"

#include "runtime/cpu/product/bfloat16_gemm.h"

namespace plait::cpu {
namespace {

// For each group, a matrix with a row for each tap and input channel, and a column for each filter.
std::vector<std::shared_ptr<float>> pack_filters(const Tensor& w, int64_t groups, bool rounds) {
  const int64_t filters = w.dim(0), channels = w.dim(1), depth = w.size() / filters,
                taps = depth / channels;
  Tensor taps_first = w;
  if (taps > 1) {
    taps_first = Tensor::uninitialized(DType::Float32, w.shape());
    parallel_for(filters, depth, [&](int64_t begin, int64_t end) {
      for (int64_t f = begin; f < end; ++f) {
        simd::transpose(w.data<float>() + f * depth, taps, taps_first.data<float>() + f * depth,
                        channels, channels, taps);
      }
    });
  }
  std::vector<std::shared_ptr<float>> packed;
  for (int64_t first = 0; first < filters; first += filters / groups) {
    packed.push_back((rounds ? pack_bfloat16_weight : pack_weight)(
        {taps_first.data<float>() + first * depth, 1, depth}, depth, filters / groups));
  }
  return packed;
}

}  // namespace

DirectConvolution::DirectConvolution(const Tensor& w, int64_t groups, bool may_round)
    : filters_(w.dim(0)),
      channels_(w.dim(1)),
      depth_(w.size() / filters_),
      rounds_(may_round && depth_ >= kLeastBFloat16Depth),
      packed_(pack_filters(w, groups, rounds_)) {}

void DirectConvolution::run(const ImagePatches& image, const float* source, const float* bias,
                            const float* residual, simd::MapFunction activation, float* y) const {
  const int64_t groups = std::ssize(packed_);
  const auto product = rounds_ ? multiply_bfloat16 : multiply;
  parallel_for(groups, image.rows() * depth_, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      const int64_t first = group * (filters_ / groups);
      product({.m = image.rows(),
               .n = filters_ / groups,
               .k = depth_,
               .a = {source + group * channels_},
               .patches = &image.patches(),
               .packed_b = packed_[group].get(),
               .c = y + first,
               .c_stride = filters_,
               .bias = bias ? bias + first : nullptr,
               .residual = residual ? residual + first : nullptr,
               .activation = activation});
    }
  });
}

}  // namespace plait::cpu
