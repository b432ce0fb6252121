#include "runtime/cpu/convolution/winograd_convolution.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "base/parallel.h"
#include "ir/axes.h"
#include "ir/storage.h"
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

// With weights that change, the points of so many channels, filters and tiles are made and used
// while the cache has them.
constexpr int64_t kChannelsAtOnce = 64, kFiltersAtOnce = 128, kTilesInCache = 64;

Range nth_block(int64_t index, int64_t size, int64_t total) {
  return {index * size, std::min((index + 1) * size, total)};
}

// A task is one of some blocks of the weights, with a share of the tiles.
struct Tasks {
  Tasks(int64_t blocks, int64_t tiles) : blocks(blocks), tiles(tiles) {
    constexpr int64_t kFewestTiles = 8;
    const int64_t limit = thread_limit();
    shares = blocks >= 4 * limit ? 1 : limit / std::gcd(limit, blocks);
    shares = std::clamp<int64_t>(tiles / kFewestTiles, 1, shares);
    threads = std::min(blocks * shares, limit);
  }

  /// Calls body(thread, block, index of the share, its tiles) for each.
  template <class Body>
  void run(const Body& body) const {
    parallel_tasks(static_cast<int>(threads), [&](int thread) {
      const Range own = nth_part({0, blocks * shares}, thread, threads);
      for (int64_t task = own.begin; task < own.end; ++task)
        body(thread, task % blocks, task / blocks, nth_part({0, tiles}, task / blocks, shares));
    });
  }

  int64_t blocks, tiles, shares, threads;
};

// Room for a row of each tile of a batch, point by point.
struct PointRows {
  PointRows(int64_t rows, int64_t width)
      : width(simd::whole_vectors(width)), point(rows * this->width + kPointGap) {}
  int64_t floats() const { return kWinogradPoints * point; }
  Points at(float* memory) const { return {memory, width, point}; }

  int64_t width, point;
};

}  // namespace

WinogradConvolution::WinogradConvolution(const Tensor& w, DirectConvolution direct, DType precision)
    : memory_((precision == DType::Float32 ? allocate_weight : allocate)(
          WinogradWeights::floats(w.dim(1), w.dim(0)) * sizeof(float))),
      weights_(FilterTaps::of(w), {0, w.dim(0)}, static_cast<float*>(memory_.get())),
      direct_(std::move(direct)) {
  if (precision == DType::Float32) return;
  weights_.round_to_int16();
  std::shared_ptr<void> gains = allocate(weights_.channels * sizeof(float));
  std::copy_n(weights_.gains, weights_.channels, static_cast<float*>(gains.get()));
  weights_.gains = static_cast<float*>(gains.get());
  memory_ = std::move(gains);
}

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
  // The weights of few channels are transformed once, and those of many for each batch of tiles.
  const bool keeps_weights = taps.channels <= 2 * kChannelsAtOnce;
  const int64_t depth = keeps_weights ? taps.channels : kChannelsAtOnce;
  const Tasks tasks(pieces_for(taps.filters, kFiltersAtOnce), tiles.count());
  const PointRows in(kTilesInCache, depth), out(kTilesInCache, kFiltersAtOnce);
  const int64_t floats =
      in.floats() + out.floats() + WinogradWeights::floats(depth, kFiltersAtOnce);
  auto* memory = static_cast<float*>(host.scratch(tasks.threads * floats * sizeof(float)));
  tasks.run([&](int thread, int64_t block, int64_t, Range share) {
    const Range filters = nth_block(block, kFiltersAtOnce, taps.filters);
    const Epilogue y = epilogue.from(0, filters.begin);
    const Points inputs = in.at(memory + thread * floats),
                 products = out.at(inputs.data + in.floats());
    float* room = products.data + out.floats();
    const int64_t batches = pieces_for(share.size(), keeps_weights ? kTilesAtOnce : kTilesInCache);
    if (keeps_weights) {
      const WinogradWeights weights(taps, filters, room);
      for (int64_t i = 0; i < batches; ++i) tiles.convolve(nth_part(share, i, batches), weights, y);
      return;
    }
    for (int64_t i = 0; i < batches; ++i) {
      const Range batch = nth_part(share, i, batches);
      for (int64_t first = 0; first < taps.channels; first += depth) {
        const Range channels{first, std::min(first + depth, taps.channels)};
        const WinogradWeights weights(taps.of_channels(channels), filters, room);
        tiles.transform_input(batch, channels, weights.gains, inputs);
        for (int64_t point = 0; point < kWinogradPoints; ++point) {
          float* sums = products.at(0, point);
          multiply(
              {.m = batch.size(),
               .n = filters.size(),
               .k = channels.size(),
               .a = {inputs.at(0, point), in.width, 1},
               .packed_b = weights[point],
               .epilogue = {.y = sums, .stride = out.width, .residual = first ? sums : nullptr}});
        }
      }
      tiles.transform_output(batch, products, filters.size(), y);
    }
  });
}

// At each point, the gradient of the weights is inputs^T @ outputs' gradients, over the tiles.
bool winograd_weight_gradient(WinogradTiles& tiles, const float* dy, Tensor& dw, KernelHost& host) {
  const int64_t all_channels = dw.dim(1), all_filters = dw.dim(0);
  const int64_t down = pieces_for(all_channels, kChannelsAtOnce);
  const Tasks tasks(down * pieces_for(all_filters, kFiltersAtOnce), tiles.count());
  const PointRows in(kTilesInCache, kChannelsAtOnce),
      out(kTilesInCache, std::min(all_filters, kFiltersAtOnce));
  const PointRows pairs(kChannelsAtOnce, out.width);
  const int64_t floats = in.floats() + out.floats() + pairs.floats();
  auto* memory = static_cast<float*>(
      host.scratch((tasks.threads * floats + (tasks.shares - 1) * dw.size()) * sizeof(float)));
  float* other_shares = memory + tasks.threads * floats;
  const Epilogue gradient{const_cast<float*>(dy), all_filters};
  // For each thread, the first filter and tile whose gradients it has as points.
  std::vector<std::pair<int64_t, int64_t>> held(tasks.threads, {-1, -1});
  std::atomic<bool> is_finite = true;
  tasks.run([&](int thread, int64_t block, int64_t share_index, Range share) {
    const Range channels = nth_block(block % down, kChannelsAtOnce, all_channels);
    const Range filters = nth_block(block / down, kFiltersAtOnce, all_filters);
    const Points inputs = in.at(memory + thread * floats),
                 outputs = out.at(inputs.data + in.floats());
    const Points sums = pairs.at(outputs.data + out.floats());
    const int64_t batches = pieces_for(share.size(), kTilesInCache);
    for (int64_t i = 0; i < batches; ++i) {
      const Range batch = nth_part(share, i, batches);
      tiles.transform_input(batch, channels, nullptr, inputs);
      const std::pair needed(filters.begin, batch.begin);
      const bool is_held = std::exchange(held[thread], needed) == needed;
      for (int64_t tile = batch.begin; !is_held && tile < batch.end; ++tile) {
        simd::WinogradOutput place =
            tiles.output_of(tile, gradient.from(0, filters.begin), filters.size());
        place.stride = out.point;
        simd::winograd_output_gradient(place, outputs.at(tile - batch.begin));
      }
      for (int64_t point = 0; point < kWinogradPoints; ++point) {
        float* sum = sums.at(0, point);
        multiply(
            {.m = channels.size(),
             .n = filters.size(),
             .k = batch.size(),
             .a = {inputs.at(0, point), 1, in.width},
             .b = {outputs.at(0, point), out.width, 1},
             .epilogue = {.y = sum, .stride = pairs.width, .residual = i > 0 ? sum : nullptr}});
      }
    }
    float* taps = share_index ? other_shares + (share_index - 1) * dw.size() : dw.data<float>();
    if (!simd::winograd_weight_gradient(
            {channels.size(), filters.size(), 9, 9 * all_channels, pairs.width, pairs.point},
            sums.data, taps + 9 * (filters.begin * all_channels + channels.begin)))
      is_finite = false;
  });
  parallel_for(dw.size(), tasks.shares - 1, [&](int64_t begin, int64_t end) {
    simd::add_column_sums({tasks.shares - 1, dw.size(), end - begin}, other_shares + begin,
                          dw.data<float>() + begin);
  });
  return is_finite;
}

}  // namespace plait::cpu
