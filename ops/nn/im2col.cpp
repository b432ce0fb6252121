#include "ops/nn/im2col.h"

#include <algorithm>

#include "base/parallel.h"
#include "ops/math/matrix_product.h"
#include "ops/nn/window_runs.h"
#include "plait/op/dispatch.h"

namespace plait {
namespace {

// The column matrix has a row for each channel and tap, and a column for each output position. It
// is made a tile of columns at a time, so that it stays in the cache.
struct Tile {
  int64_t first_output;
  int64_t width;
  // Their outputs count from first_output.
  std::vector<WindowRun> runs;
};

struct Layout {
  Layout(const Window& window, int64_t group_count, const Shape& x, const Shape& y)
      : batch(x[0]),
        groups(group_count),
        channels(x[1] / groups),
        maps(y[1] / groups),
        inputs(product(window.input)),
        outputs(product(window.output)),
        taps(product(window.kernel)),
        step(window.strides.back()) {
    if (batch == 0 || channels == 0 || maps == 0) return;
    constexpr int64_t kTileElements = 1 << 16;
    constexpr int64_t kLeastWidth = 96;
    const int64_t width = std::max(kTileElements / (channels * taps), kLeastWidth);
    for (int64_t first = 0; first < outputs; first += width) {
      tiles.push_back({first, std::min(width, outputs - first), {}});
    }
    for (WindowRun run : window_runs(window)) {
      while (run.count > 0) {
        Tile& tile = tiles[run.output / width];
        const int64_t column = run.output - tile.first_output;
        const int64_t count = std::min(run.count, tile.width - column);
        tile.runs.push_back({run.tap, column, run.input, count});
        run = {run.tap, run.output + count, run.input + count * step, run.count - count};
      }
    }
  }

  int64_t depth() const { return channels * taps; }
  int64_t x_offset(int64_t sample, int64_t group, int64_t channel) const {
    return ((sample * groups + group) * channels + channel) * inputs;
  }
  int64_t w_offset(int64_t group, int64_t channel) const {
    return group * maps * depth() + channel * taps;
  }
  int64_t y_offset(int64_t sample, int64_t group, const Tile& tile) const {
    return (sample * groups + group) * maps * outputs + tile.first_output;
  }

  int64_t batch;
  int64_t groups;
  // Input and output channels in one group.
  int64_t channels;
  int64_t maps;
  // Elements in one channel of x, of y and of w.
  int64_t inputs;
  int64_t outputs;
  int64_t taps;
  int64_t step;
  std::vector<Tile> tiles;
};

template <class T>
void image_to_columns(const Layout& l, const Tile& tile, int64_t channels, const T* image,
                      std::vector<T>& columns) {
  columns.assign(channels * l.taps * tile.width, 0);
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (const WindowRun& run : tile.runs) {
      const T* from = image + channel * l.inputs + run.input;
      T* to = &columns[(channel * l.taps + run.tap) * tile.width + run.output];
      for (int64_t i = 0; i < run.count; ++i) to[i] = from[i * l.step];
    }
  }
}

template <class T>
void add_columns_to_image(const Layout& l, const Tile& tile, int64_t channels,
                          const std::vector<T>& columns, T* image) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (const WindowRun& run : tile.runs) {
      const T* from = &columns[(channel * l.taps + run.tap) * tile.width + run.output];
      T* to = image + channel * l.inputs + run.input;
      for (int64_t i = 0; i < run.count; ++i) to[i * l.step] += from[i];
    }
  }
}

// Shares the input channels among the threads, so that no two write to the same place, and calls
// body(group, first channel in it, count).
void for_channel_ranges(const Layout& l, Callback<int64_t, int64_t, int64_t> body) {
  if (l.tiles.empty()) return;
  const int64_t cost = l.batch * l.maps * l.taps * l.outputs;
  parallel_for(l.groups * l.channels, cost, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t first = begin % l.channels;
      const int64_t count = std::min(end - begin, l.channels - first);
      body(begin / l.channels, first, count);
      begin += count;
    }
  });
}

// y += w @ columns(x)
template <class T>
void forward(const Layout& l, const T* x, const T* w, T* y) {
  if (l.tiles.empty()) return;
  const int64_t tiles = std::ssize(l.tiles);
  const int64_t cost = l.maps * l.depth() * l.tiles[0].width;
  parallel_for(l.batch * l.groups * tiles, cost, [&](int64_t begin, int64_t end) {
    std::vector<T> columns;
    for (int64_t task = begin; task < end; ++task) {
      const Tile& tile = l.tiles[task % tiles];
      const int64_t group = task / tiles % l.groups;
      const int64_t sample = task / tiles / l.groups;
      image_to_columns(l, tile, l.channels, x + l.x_offset(sample, group, 0), columns);
      add_product<T>(l.maps, tile.width, l.depth(), {w + l.w_offset(group, 0), l.depth()},
                     {columns.data(), tile.width}, y + l.y_offset(sample, group, tile), l.outputs);
    }
  });
}

// columns(dx) += w^T @ dy
template <class T>
void input_grad(const Layout& l, const T* dy, const T* w, T* dx) {
  for_channel_ranges(l, [&](int64_t group, int64_t first, int64_t count) {
    std::vector<T> columns;
    for (int64_t sample = 0; sample < l.batch; ++sample) {
      for (const Tile& tile : l.tiles) {
        columns.assign(count * l.taps * tile.width, 0);
        add_product<T>(
            count * l.taps, tile.width, l.maps, {w + l.w_offset(group, first), l.depth(), true},
            {dy + l.y_offset(sample, group, tile), l.outputs}, columns.data(), tile.width);
        add_columns_to_image(l, tile, count, columns, dx + l.x_offset(sample, group, first));
      }
    }
  });
}

// dw += dy @ columns(x)^T
template <class T>
void weight_grad(const Layout& l, const T* dy, const T* x, T* dw) {
  for_channel_ranges(l, [&](int64_t group, int64_t first, int64_t count) {
    std::vector<T> columns;
    for (int64_t sample = 0; sample < l.batch; ++sample) {
      for (const Tile& tile : l.tiles) {
        image_to_columns(l, tile, count, x + l.x_offset(sample, group, first), columns);
        add_product<T>(
            l.maps, count * l.taps, tile.width, {dy + l.y_offset(sample, group, tile), l.outputs},
            {columns.data(), tile.width, true}, dw + l.w_offset(group, first), l.depth());
      }
    }
  });
}

}  // namespace

void fill_channels(Tensor& y, const Tensor* bias) {
  const int64_t channels = y.dim(1);
  const int64_t plane = product(std::span(y.shape()).subspan(2));
  dispatch_float(y.dtype(), [&]<class T>() {
    for (int64_t i = 0; i < y.dim(0) * channels; ++i) {
      std::fill_n(y.data<T>() + i * plane, plane, bias ? bias->data<T>()[i % channels] : 0);
    }
  });
}

void add_conv(const Window& window, int64_t groups, const Tensor& x, const Tensor& w, Tensor& y) {
  const Layout layout(window, groups, x.shape(), y.shape());
  dispatch_float(y.dtype(),
                 [&]<class T>() { forward(layout, x.data<T>(), w.data<T>(), y.data<T>()); });
}

void add_conv_input_grad(const Window& window, int64_t groups, const Tensor& dy, const Tensor& w,
                         Tensor& dx) {
  const Layout layout(window, groups, dx.shape(), dy.shape());
  dispatch_float(dx.dtype(),
                 [&]<class T>() { input_grad(layout, dy.data<T>(), w.data<T>(), dx.data<T>()); });
}

void add_conv_weight_grad(const Window& window, int64_t groups, const Tensor& dy, const Tensor& x,
                          Tensor& dw) {
  const Layout layout(window, groups, x.shape(), dy.shape());
  dispatch_float(dw.dtype(),
                 [&]<class T>() { weight_grad(layout, dy.data<T>(), x.data<T>(), dw.data<T>()); });
}

}  // namespace plait
