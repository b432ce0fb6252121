#include "runtime/cpu/convolution/unfolded_convolution.h"

#include <algorithm>

#include "base/parallel.h"
#include "ops/nn/window_runs.h"
#include "runtime/cpu/product/product.h"

namespace plait::cpu {
namespace {

// Unfolding grows with the pixels, and changing the weights' layout with the filters.
constexpr int64_t kMaxPixelsPerFilter = 2;

void fill_zeros(float* data, int64_t count) {
  parallel_for(count, 1,
               [=](int64_t begin, int64_t end) { std::fill(data + begin, data + end, 0.0f); });
}

}  // namespace

bool UnfoldedConvolution::suits(const Shape& w, const Shape& y, int64_t groups) {
  return groups == 1 && product(y) / w[0] <= kMaxPixelsPerFilter * w[0];
}

UnfoldedConvolution::UnfoldedConvolution(const Window& window, const Shape& x, const Shape& w)
    : images_(x[0]),
      channels_(x[1]),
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
        const int64_t source = image * channels_ * input_plane_ + run.input;
        for (int64_t i = 0; i < run.count; ++i)
          links_.push_back({std::ssize(used_taps_), pixel + i, source + i * window.strides.back()});
      }
    }
    used_taps_.push_back(std::exchange(first, last)->tap);
  }
  depth_ = channels_ * std::ssize(used_taps_);
}

UnfoldedConvolution::Scratch UnfoldedConvolution::scratch(KernelHost& host) const {
  const int64_t floats = (depth_ + filters_) * pixels_ + (uses_all_taps() ? 0 : filters_ * depth_);
  auto* memory = static_cast<float*>(host.scratch(floats * sizeof(float)));
  return {memory, memory + depth_ * pixels_, memory + (depth_ + filters_) * pixels_};
}

template <class Visit>
void UnfoldedConvolution::for_each_link(bool transposed, const Visit& visit) const {
  const int64_t tap_step = transposed ? 1 : pixels_, pixel_step = transposed ? depth_ : 1;
  parallel_for(channels_, 2 * std::ssize(links_), [&](int64_t begin, int64_t end) {
    for (int64_t channel = begin; channel < end; ++channel) {
      const int64_t first = channel * std::ssize(used_taps_) * tap_step,
                    plane = channel * input_plane_;
      for (const Link& link : links_)
        visit(first + link.tap * tap_step + link.pixel * pixel_step, plane + link.source);
    }
  });
}

void UnfoldedConvolution::unfold(const float* x, bool transposed, float* unfolded) const {
  fill_zeros(unfolded, depth_ * pixels_);
  for_each_link(transposed, [=](int64_t to, int64_t from) { unfolded[to] = x[from]; });
}

template <class Visit>
void UnfoldedConvolution::for_each_output(const Visit& visit) const {
  parallel_for(filters_, 2 * pixels_, [&](int64_t begin, int64_t end) {
    for (int64_t filter = begin; filter < end; ++filter) {
      for (int64_t image = 0; image < images_; ++image) {
        const int64_t in_y = (image * filters_ + filter) * output_plane_;
        const int64_t in_matrix = filter * pixels_ + image * output_plane_;
        for (int64_t i = 0; i < output_plane_; ++i) visit(in_y + i, in_matrix + i);
      }
    }
  });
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

void UnfoldedConvolution::output(const float* x, const float* w, float* y, KernelHost& host) const {
  const Scratch memory = scratch(host);
  unfold(x, false, memory.unfolded);
  multiply({.m = filters_,
            .n = pixels_,
            .k = depth_,
            .a = {used_weights(w, memory.weights), depth_, 1},
            .b = {memory.unfolded, pixels_, 1},
            .epilogue = {memory.output, pixels_}});
  for_each_output([&](int64_t in_y, int64_t in_matrix) { y[in_y] = memory.output[in_matrix]; });
}

void UnfoldedConvolution::input_gradient(const float* dy, const float* w, float* dx,
                                         KernelHost& host) const {
  const Scratch memory = scratch(host);
  for_each_output([&](int64_t in_y, int64_t in_matrix) { memory.output[in_matrix] = dy[in_y]; });
  multiply({.m = pixels_,
            .n = depth_,
            .k = filters_,
            .a = {memory.output, 1, pixels_},
            .b = {used_weights(w, memory.weights), depth_, 1},
            .epilogue = {memory.unfolded, depth_}});
  fill_zeros(dx, images_ * channels_ * input_plane_);
  for_each_link(true, [&](int64_t from, int64_t to) { dx[to] += memory.unfolded[from]; });
}

void UnfoldedConvolution::weight_gradient(const float* dy, const float* x, float* dw,
                                          KernelHost& host) const {
  const Scratch memory = scratch(host);
  unfold(x, true, memory.unfolded);
  for_each_output([&](int64_t in_y, int64_t in_matrix) { memory.output[in_matrix] = dy[in_y]; });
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
