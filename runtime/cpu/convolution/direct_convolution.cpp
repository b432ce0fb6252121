#include "runtime/cpu/convolution/direct_convolution.h"

#include "base/parallel.h"
#include "ir/storage.h"

namespace plait::cpu {
namespace {

// From [filters, channels, taps] to [filters, taps, channels]. T has the size of an element.
template <class T>
Tensor with_taps_first(const Tensor& w, int64_t channels, int64_t taps) {
  Tensor result = Tensor::uninitialized(w.dtype(), w.shape());
  parallel_for(w.dim(0), channels * taps, [&](int64_t begin, int64_t end) {
    T* to = static_cast<T*>(result.raw()) + begin * channels * taps;
    for (int64_t filter = begin; filter < end; ++filter) {
      const T* from = static_cast<const T*>(w.raw()) + filter * channels * taps;
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t channel = 0; channel < channels; ++channel) *to++ = from[channel * taps + tap];
      }
    }
  });
  return result;
}

// A matrix with a row for each tap and input channel, and a column for each filter.
PackedWeights pack_filters(const Tensor& w, int64_t groups, WeightMatrix matrix) {
  matrix.columns = w.dim(0);
  matrix.depth = w.size() / w.dim(0);
  matrix.taps = matrix.depth / w.dim(1);
  matrix.groups = groups;
  auto* reorder = with_taps_first<uint32_t>;
  if (size_of(w.dtype()) == 2) reorder = with_taps_first<uint16_t>;
  if (size_of(w.dtype()) == 1) reorder = with_taps_first<uint8_t>;
  const Tensor values = matrix.taps == 1 ? w : reorder(w, w.dim(1), matrix.taps);
  matrix.values = {values.raw(), 1, matrix.depth, w.dtype()};
  return PackedWeights(matrix);
}

}  // namespace

DirectConvolution::DirectConvolution(const Tensor& w, int64_t groups,
                                     const WeightMatrix& quantization)
    : groups_(groups),
      filters_(w.dim(0) / groups),
      channels_(w.dim(1)),
      depth_(w.size() / w.dim(0)),
      weights_(pack_filters(w, groups, quantization)) {}

ImagePatches DirectConvolution::patches_for(Window window, int64_t images, DType dtype) const {
  return {std::move(window), images, groups_, PixelForm(weights_, dtype, channels_)};
}

void DirectConvolution::run(const ImagePatches& image, const void* x, uint8_t x_zero, void* scratch,
                            const Epilogue& epilogue) const {
  const PixelForm& form = image.form();
  const int64_t rows = image.rows();
  // The product prepares a matrix's rows as it goes, while they are in the cache.
  if (!form.is_plain && groups_ == 1 && image.is_matrix()) {
    return multiply({.m = rows,
                     .n = filters_,
                     .k = depth_,
                     .a = {x, depth_, 1, form.dtype},
                     .a_zero = x_zero,
                     .packed_b = weights_,
                     .epilogue = epilogue});
  }
  const std::byte* source = image.source(x, x_zero ^ sign_flip(form.dtype), scratch);
  if (!source) {
    const ImagePatches floats = image.unprepared();
    return run(floats, x, x_zero, allocate(floats.scratch_bytes()).get(), epilogue);
  }
  parallel_for(groups_, rows * depth_, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      multiply({.m = rows,
                .n = filters_,
                .k = depth_,
                .a = {.data = source + group * form.bytes, .dtype = form.row_type()},
                .patches = &image.patches(),
                .a_zero = x_zero,
                .packed_b = weights_.group(group, filters_),
                .epilogue = epilogue.from(0, group * filters_)});
    }
  });
}

}  // namespace plait::cpu
