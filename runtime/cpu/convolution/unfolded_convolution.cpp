#include "runtime/cpu/convolution/unfolded_convolution.h"

#include <algorithm>

#include "base/parallel.h"
#include "ops/nn/window_runs.h"
#include "runtime/cpu/product/product.h"
#include "runtime/cpu/simd/matrices.h"

namespace plait::cpu {
namespace {

// Unfolding grows with the pixels, and changing the weights' layout with the filters.
constexpr int64_t kMaxPixelsPerFilter = 2;

void fill_zeros(float* data, int64_t count) {
  parallel_for(count, 1,
               [=](int64_t begin, int64_t end) { std::fill(data + begin, data + end, 0.0f); });
}

}  // namespace

bool UnfoldedConvolution::suits(const Shape& w, int64_t pixels, int64_t groups) {
  return groups == 1 && pixels <= kMaxPixelsPerFilter * w[0];
}

UnfoldedConvolution::UnfoldedConvolution(const Window& window, int64_t images, const Shape& w)
    : images_(images),
      channels_(w[1]),
      filters_(w[0]),
      taps_(product(window.kernel)),
      input_plane_(product(window.input)),
      output_plane_(product(window.output)),
      pixels_(images_ * output_plane_) {
  std::vector<WindowRun> runs = window_runs(window);
  std::ranges::stable_sort(runs, {}, &WindowRun::tap);
  links_.reserve(runs.size() * images_ * window.output.back());
  for (auto first = runs.begin(); first != runs.end();) {
    const auto last = std::ranges::upper_bound(runs, first->tap, {}, &WindowRun::tap);
    for (int64_t image = 0; image < images_; ++image) {
      for (const WindowRun& run : std::span(first, last)) {
        const int64_t pixel = image * output_plane_ + run.output;
        const int64_t source = image * input_plane_ + run.input;
        for (int64_t i = 0; i < run.count; ++i)
          links_.push_back({std::ssize(used_taps_), pixel + i,
                            (source + i * window.strides.back()) * channels_});
      }
    }
    used_taps_.push_back(std::exchange(first, last)->tap);
  }
  std::ranges::stable_sort(links_, {}, &Link::pixel);
  depth_ = channels_ * std::ssize(used_taps_);
}

UnfoldedConvolution::Scratch UnfoldedConvolution::scratch(KernelHost& host) const {
  const int64_t floats = (depth_ + filters_) * pixels_ + (uses_all_taps() ? 0 : filters_ * depth_);
  auto* memory = static_cast<float*>(host.scratch(floats * sizeof(float)));
  return {memory, memory + depth_ * pixels_, memory + (depth_ + filters_) * pixels_};
}

template <class Visit>
void UnfoldedConvolution::for_each_link(const Visit& visit) const {
  const int64_t taps = std::ssize(used_taps_);
  parallel_for(channels_, std::ssize(links_), [&](int64_t begin, int64_t end) {
    for (const Link& link : links_) {
      const int64_t first = link.pixel * depth_ + link.tap;
      for (int64_t channel = begin; channel < end; ++channel)
        visit(first + channel * taps, link.source + channel);
    }
  });
}

void UnfoldedConvolution::unfold(const float* x, float* unfolded) const {
  fill_zeros(unfolded, depth_ * pixels_);
  for_each_link([=](int64_t to, int64_t from) { unfolded[to] = x[from]; });
}

const float* UnfoldedConvolution::used_weights(const float* w, float* spare) const {
  if (uses_all_taps()) return w;
  const int64_t used = std::ssize(used_taps_);
  parallel_for(filters_ * channels_, taps_, [&](int64_t begin, int64_t end) {
    for (int64_t pair = begin; pair < end; ++pair) {
      for (int64_t i = 0; i < used; ++i) spare[pair * used + i] = w[pair * taps_ + used_taps_[i]];
    }
  });
  return spare;
}

// The weights are the rows of the product, which it reads where they lie.
void UnfoldedConvolution::output(const float* x, const float* w, float* y, KernelHost& host) const {
  const Scratch memory = scratch(host);
  unfold(x, memory.unfolded);
  multiply({.m = filters_,
            .n = pixels_,
            .k = depth_,
            .a = {used_weights(w, memory.weights), depth_, 1},
            .b = {memory.unfolded, 1, depth_},
            .epilogue = {memory.output, pixels_}});
  simd::transpose(memory.output, pixels_, y, filters_, filters_, pixels_);
}

void UnfoldedConvolution::input_gradient(const float* dy, const float* w, float* dx,
                                         KernelHost& host) const {
  const Scratch memory = scratch(host);
  multiply({.m = pixels_,
            .n = depth_,
            .k = filters_,
            .a = {dy, filters_, 1},
            .b = {used_weights(w, memory.weights), depth_, 1},
            .epilogue = {memory.unfolded, depth_}});
  fill_zeros(dx, images_ * channels_ * input_plane_);
  for_each_link([&](int64_t from, int64_t to) { dx[to] += memory.unfolded[from]; });
}

void UnfoldedConvolution::weight_gradient(const float* dy, const float* x, float* dw,
                                          KernelHost& host) const {
  const Scratch memory = scratch(host);
  unfold(x, memory.unfolded);
  simd::transpose(dy, filters_, memory.output, pixels_, pixels_, filters_);
  multiply({.m = filters_,
            .n = depth_,
            .k = pixels_,
            .a = {memory.output, pixels_, 1},
            .b = {memory.unfolded, depth_, 1},
            .epilogue = {uses_all_taps() ? dw : memory.weights, depth_}});
  if (uses_all_taps()) return;
  const int64_t used = std::ssize(used_taps_);
  parallel_for(filters_, channels_ * taps_, [&](int64_t begin, int64_t end) {
    for (int64_t filter = begin; filter < end; ++filter) {
      std::fill_n(dw + filter * channels_ * taps_, channels_ * taps_, 0.0f);
      for (int64_t pair = filter * channels_; pair < (filter + 1) * channels_; ++pair) {
        for (int64_t i = 0; i < used; ++i)
          dw[pair * taps_ + used_taps_[i]] = memory.weights[pair * used + i];
      }
    }
  });
}

}  // namespace plait::cpu
