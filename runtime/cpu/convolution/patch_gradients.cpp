#include "runtime/cpu/convolution/patch_gradients.h"

#include <algorithm>

#include "runtime/cpu/convolution/depthwise.h"
#include "runtime/cpu/convolution/window_scatter.h"
#include "runtime/cpu/product/blocking.h"
#include "runtime/cpu/simd/columns.h"
#include "runtime/cpu/simd/matrices.h"
#include "runtime/cpu/simd/window_gradients.h"
#include "runtime/cpu/thread_memory.h"

namespace plait::cpu {
namespace {

// Those of one group.
struct Sizes {
  Sizes(const VariableConvolution& c, const Tensor& w)
      : filters(w.dim(0) / c.groups),
        channels(w.dim(1)),
        depth(w.size() / w.dim(0)),
        taps(depth / channels) {}

  /// Calls body(pixels, memory for their patches) for blocks that stay in the cache.
  template <class Body>
  void for_each_block(Range pixels, const Body& body) const {
    constexpr int64_t kFloatsAtOnce = 48 << 10, kFewestPixels = 96, kMostPixels = 384;
    static thread_local ThreadMemory memory;
    const int64_t size =
        even_block(pixels.size(), std::clamp(kFloatsAtOnce / depth, kFewestPixels, kMostPixels));
    float* patches = memory.floats(size * depth);
    for (int64_t first = pixels.begin; first < pixels.end; first += size)
      body(Range{first, std::min(first + size, pixels.end)}, patches);
  }

  simd::PatchRows rows_of(const simd::WindowRun& run, Range block, float* patches,
                          int64_t group) const {
    return {patches + (run.first_pixel - block.begin) * depth, depth, group * channels, channels};
  }

  int64_t filters, channels, depth, taps;
};

void transpose_each(const float* from, float* to, int64_t count, int64_t rows, int64_t columns) {
  const int64_t size = rows * columns;
  parallel_for(count, size, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      simd::transpose(from + i * size, columns, to + i * size, rows, rows, columns);
  });
}

}  // namespace

void scatter_input_gradient(const VariableConvolution& c, const float* dy, const Tensor& w,
                            float* dx) {
  const Sizes sizes(c, w);
  const auto [filters, channels, depth, taps] = sizes;
  const int64_t all_filters = w.dim(0), all_channels = c.groups * channels;
  const WindowSweep sweep(c.window, c.images, all_channels);
  const auto scatter = [&](Callback<Range> add) {
    scatter_over_windows(c.window, c.images, all_channels, w.size() / 8 + 1, dx, add);
  };
  if (DepthwiseFilters::suit(w, c.groups)) {
    auto* weights = static_cast<float*>(c.host.scratch(w.bytes()));
    transpose_each(w.data<float>(), weights, 1, all_filters, taps);
    return scatter([&](Range pixels) {
      for_each_run(sweep, pixels, dx, [&](const simd::WindowRun& run) {
        simd::add_weighted(run, dy + run.first_pixel * all_filters, weights, dx);
      });
    });
  }

  // For each group, a matrix [filters, taps * channels].
  WeightMatrix matrix{.values = {nullptr, depth, 1}, .depth = filters, .columns = depth};
  const WeightFormat& format = *format_for({.values = {w.raw(), depth, 1},
                                            .depth = all_filters,
                                            .columns = depth,
                                            .precision = c.precision});
  const size_t bytes = packed_bytes(format, matrix);
  auto* memory = static_cast<std::byte*>(c.host.scratch(c.groups * bytes + w.bytes()));
  auto* taps_first = reinterpret_cast<float*>(memory + c.groups * bytes);
  transpose_each(w.data<float>(), taps_first, all_filters, channels, taps);
  std::vector<Panels> weights;
  for (int64_t group = 0; group < c.groups; ++group) {
    matrix.values.data = taps_first + group * filters * depth;
    weights.push_back(pack(format, matrix, memory + group * bytes));
  }
  scatter([&](Range pixels) {
    sizes.for_each_block(pixels, [&](Range block, float* patches) {
      for (int64_t group = 0; group < c.groups; ++group) {
        multiply({.m = block.size(),
                  .n = sizes.depth,
                  .k = sizes.filters,
                  .a = {dy + block.begin * all_filters + group * sizes.filters, all_filters, 1},
                  .packed_b = weights[group],
                  .epilogue = {patches, sizes.depth}});
        for_each_run(sweep, block, dx, [&](const simd::WindowRun& run) {
          simd::add_patches(run, sizes.rows_of(run, block, patches, group), dx);
        });
      }
    });
  });
}

void gather_weight_gradient(const VariableConvolution& c, const float* dy, const float* x,
                            bool is_pointwise, Tensor& dw) {
  const Sizes sizes(c, dw);
  const int64_t all_filters = dw.dim(0), depth = sizes.depth, pixels = c.pixels();
  const WindowSweep sweep(c.window, c.images, c.groups * sizes.channels);
  const bool is_depthwise = DepthwiseFilters::suit(dw, c.groups);
  const auto add_block = [&](Range block, float* patches, float* sums) {
    for (int64_t group = 0; group < c.groups; ++group) {
      if (!is_pointwise) {
        for_each_run(sweep, block, x, [&](const simd::WindowRun& run) {
          simd::gather_patches(run, sizes.rows_of(run, block, patches, group));
        });
      }
      float* own = sums + group * sizes.filters * depth;
      multiply({.m = sizes.filters,
                .n = depth,
                .k = block.size(),
                .a = {dy + block.begin * all_filters + group * sizes.filters, 1, all_filters},
                .b = {is_pointwise ? x + block.begin * depth : patches, depth, 1},
                .epilogue = {.y = own, .stride = depth, .residual = own}});
    }
  };

  // Each thread sums over its own pixels.
  constexpr int64_t kFewestPixels = 64;
  const int64_t shares = std::clamp<int64_t>(pixels / kFewestPixels, 1, thread_limit());
  const int64_t stride = simd::whole_vectors(dw.size());
  auto* all_sums = static_cast<float*>(c.host.scratch(shares * stride * sizeof(float)));
  parallel_for(shares, pixels / shares * (dw.size() / 8 + 1), [&](int64_t begin, int64_t end) {
    for (int64_t share = begin; share < end; ++share) {
      const Range own{pixels * share / shares, pixels * (share + 1) / shares};
      float* sums = all_sums + share * stride;
      std::fill_n(sums, dw.size(), 0.0f);
      if (is_depthwise) {
        for_each_run(sweep, own, x, [&](const simd::WindowRun& run) {
          simd::add_weight_gradient(run, dy + run.first_pixel * all_filters, sums);
        });
      } else {
        sizes.for_each_block(own,
                             [&](Range block, float* patches) { add_block(block, patches, sums); });
      }
    }
  });
  parallel_for(dw.size(), shares - 1, [&](int64_t begin, int64_t end) {
    simd::add_column_sums({shares - 1, stride, end - begin}, all_sums + stride + begin,
                          all_sums + begin);
  });
  if (is_depthwise) return transpose_each(all_sums, dw.data<float>(), 1, sizes.taps, all_filters);
  if (sizes.taps == 1) return void(std::copy_n(all_sums, dw.size(), dw.data<float>()));
  transpose_each(all_sums, dw.data<float>(), all_filters, sizes.taps, sizes.channels);
}

}  // namespace plait::cpu
