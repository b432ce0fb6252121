#include "runtime/cpu/convolution/winograd_convolution.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "base/parallel.h"
#include "ir/axes.h"
#include "runtime/cpu/product/weight_pool.h"
#include "runtime/cpu/simd/columns.h"
#include "runtime/cpu/simd/matrices.h"

namespace plait::cpu {
namespace {

using simd::kWinogradPoints;

constexpr int64_t kTilesAtOnce = 30;

Range nth_part(Range whole, int64_t index, int64_t count) {
  return {whole.begin + whole.size() * index / count,
          whole.begin + whole.size() * (index + 1) / count};
}

// A task is a strip of the filters, with a share of the tiles.
struct Tasks {
  Tasks(int64_t channels, int64_t filters, int64_t tiles) : filters(filters), tiles(tiles) {
    // The points of so many pairs of channels take 4.7 MB.
    constexpr int64_t kMostPairs = 32 << 10, kFewestFilters = 64, kFewestTiles = 8;
    const int64_t limit = thread_limit();
    strip = std::max<int64_t>(kMostPairs / channels / kFewestFilters, 1) * kFewestFilters;
    // Transforming the weights twice costs more than transforming few tiles twice.
    if (tiles < filters)
      strip = std::min(strip, pieces_for(filters, limit * kFewestFilters) * kFewestFilters);
    strip = std::min(strip, filters);
    const int64_t strips = pieces_for(filters, strip);
    shares = strips >= 4 * limit ? 1 : limit / std::gcd(limit, strips);
    shares = std::clamp<int64_t>(tiles / kFewestTiles, 1, shares);
    count = strips * shares;
    threads = std::min(count, limit);
  }

  /// Calls body(thread, filters, tiles, share) for each.
  template <class Body>
  void run(const Body& body) const {
    parallel_tasks(static_cast<int>(threads), [&](int thread) {
      for (int64_t task = thread; task < count; task += threads) {
        const int64_t first = task / shares * strip, share = task % shares;
        body(thread, Range{first, std::min(first + strip, filters)},
             nth_part({0, tiles}, share, shares), share);
      }
    });
  }

  int64_t filters, tiles, strip, shares, count, threads;
};

}  // namespace

WinogradConvolution::WinogradConvolution(const Tensor& w, DirectConvolution direct)
    : memory_(allocate_weight(WinogradWeights::floats(w.dim(1), w.dim(0)) * sizeof(float))),
      weights_(FilterTaps::of(w), {0, w.dim(0)}, static_cast<float*>(memory_.get())),
      direct_(std::move(direct)) {}

void WinogradConvolution::run(const float* x, int64_t images, const Window& window,
                              const Epilogue& epilogue) const {
  WinogradTiles tiles(x, images, weights_.channels, window);
  const int64_t threads = thread_limit();
  // Threads take whole batches of tiles if there are enough, and else share each stage of one.
  const int64_t takers = tiles.count() >= threads * kTilesAtOnce / 2 ? threads : 1;
  const int64_t batches = pieces_for(tiles.count(), takers * kTilesAtOnce);
  parallel_tasks(static_cast<int>(takers), [&](int task) {
    for (int64_t i = task * batches; i < (task + 1) * batches; ++i)
      tiles.convolve(nth_part({0, tiles.count()}, i, takers * batches), weights_, epilogue);
  });
  if (tiles.has_outliers()) tiles.mend_outliers(direct_, epilogue);
}

void winograd_convolve(WinogradTiles& tiles, const FilterTaps& taps, const Epilogue& epilogue,
                       KernelHost& host) {
  const Tasks tasks(taps.channels, taps.filters, tiles.count());
  const int64_t floats = WinogradWeights::floats(taps.channels, tasks.strip);
  auto* memory = static_cast<float*>(host.scratch(tasks.threads * floats * sizeof(float)));
  tasks.run([&](int thread, Range filters, Range share, int64_t) {
    const WinogradWeights weights(taps, filters, memory + thread * floats);
    const int64_t batches = pieces_for(share.size(), kTilesAtOnce + kTileRows);
    for (int64_t i = 0; i < batches; ++i)
      tiles.convolve(nth_part(share, i, batches), weights, epilogue.from(0, filters.begin));
  });
}

// At each point, the gradient of the weights is inputs^T @ outputs' gradients, over the tiles.
bool winograd_weight_gradient(WinogradTiles& tiles, const float* dy, Tensor& dw, KernelHost& host) {
  constexpr int64_t kDepth = 64, kGap = 16;
  const int64_t channels = dw.dim(1), all_filters = dw.dim(0);
  const Tasks tasks(channels, all_filters, tiles.count());
  const int64_t in_width = simd::whole_vectors(channels) + kGap;
  const int64_t width = simd::whole_vectors(tasks.strip);
  const int64_t in_point = kDepth * in_width + kGap, out_point = kDepth * width + kGap;
  const int64_t sum_point = channels * width + kGap;
  const int64_t floats = kWinogradPoints * (in_point + out_point + sum_point);
  auto* memory = static_cast<float*>(
      host.scratch((tasks.threads * floats + (tasks.shares - 1) * dw.size()) * sizeof(float)));
  float* other_shares = memory + tasks.threads * floats;
  const Epilogue gradient{const_cast<float*>(dy), all_filters};
  std::atomic<bool> is_finite = true;
  tasks.run([&](int thread, Range filters, Range share, int64_t share_index) {
    const Points inputs{memory + thread * floats, in_width, in_point};
    const Points outputs{inputs.at(0, kWinogradPoints), width, out_point};
    float* sums = outputs.at(0, kWinogradPoints);
    const int64_t batches = pieces_for(share.size(), kDepth);
    for (int64_t i = 0; i < batches; ++i) {
      const Range batch = nth_part(share, i, batches);
      tiles.transform_input(batch, nullptr, inputs);
      for (int64_t tile = batch.begin; tile < batch.end; ++tile) {
        simd::WinogradOutput place =
            tiles.output_of(tile, gradient.from(0, filters.begin), filters.size());
        place.stride = out_point;
        simd::winograd_output_gradient(place, outputs.at(tile - batch.begin));
      }
      for (int64_t point = 0; point < kWinogradPoints; ++point) {
        float* sum = sums + point * sum_point;
        multiply({.m = channels,
                  .n = filters.size(),
                  .k = batch.size(),
                  .a = {inputs.at(0, point), 1, in_width},
                  .b = {outputs.at(0, point), width, 1},
                  .epilogue = {.y = sum, .stride = width, .residual = i > 0 ? sum : nullptr}});
      }
    }
    float* taps = share_index ? other_shares + (share_index - 1) * dw.size() : dw.data<float>();
    if (!simd::winograd_weight_gradient(
            {channels, filters.size(), 9, 9 * channels, width, sum_point}, sums,
            taps + filters.begin * 9 * channels))
      is_finite = false;
  });
  parallel_for(dw.size(), tasks.shares - 1, [&](int64_t begin, int64_t end) {
    simd::add_column_sums({tasks.shares - 1, dw.size(), end - begin}, other_shares + begin,
                          dw.data<float>() + begin);
  });
  return is_finite;
}

}  // namespace plait::cpu
