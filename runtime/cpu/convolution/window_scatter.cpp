#include "runtime/cpu/convolution/window_scatter.h"

#include <algorithm>

namespace plait::cpu {

void for_each_run(const WindowSweep& sweep, Range pixels, const float* x,
                  Callback<const simd::WindowRun&> visit) {
  const int64_t width = sweep.window().output.back();
  for (int64_t line = pixels.begin / width; line * width < pixels.end; ++line) {
    const int64_t first = line * width;
    sweep.run_line(line, {pixels.begin - first, pixels.end - first}, x, INT64_MAX, first, visit);
  }
}

void scatter_over_windows(const Window& window, int64_t images, int64_t channels, int64_t cost,
                          float* dx, Callback<Range> add) {
  const int64_t plane = product(window.output), image_size = product(window.input) * channels;
  const int64_t threads = thread_limit();
  if (images % threads == 0 || images >= 4 * threads || plane == 0) {
    constexpr int64_t kFewestPixels = 96;
    const int64_t at_once = kFewestPixels / std::max<int64_t>(plane, 1) + 1;
    return parallel_for(images, plane * cost, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += at_once) {
        const int64_t last = std::min(first + at_once, end);
        std::fill(dx + first * image_size, dx + last * image_size, 0.0f);
        if (plane > 0) add({first * plane, last * plane});
      }
    });
  }
  parallel_for(images * image_size, 1,
               [=](int64_t begin, int64_t end) { std::fill(dx + begin, dx + end, 0.0f); });
  // Bands of this many pixels overlap only their neighbours. The even ones go first.
  const int64_t reach = (window.extent(0) / window.strides[0] + 2) * (plane / window.output[0]);
  const int64_t pixels = images * plane;
  const int64_t pairs = std::clamp<int64_t>(pixels / reach / 2, 1, threads);
  for (const int64_t parity : {0, 1}) {
    parallel_for(pairs, pixels / pairs * cost, [&](int64_t begin, int64_t end) {
      for (int64_t band = 2 * begin + parity; band < 2 * end; band += 2)
        add({pixels * band / (2 * pairs), pixels * (band + 1) / (2 * pairs)});
    });
  }
}

}  // namespace plait::cpu
