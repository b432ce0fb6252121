// Convolutions in every geometry, for where cuDNN's do not reach; and Resize.
#include "runtime/cuda/kernels/windows.h"

namespace plait::cuda::kernels {
namespace {

// A plane of x or y counts over the batch and all groups, and a filter over all groups.

__device__ double element_of_y(const Convolve& a, Index i) {
  const Window& window = a.window;
  const Index plane = i / window.outputs;
  const Index filter = plane % (a.groups * a.filters);
  double total = 0;
  for (Index tap = 0; tap < window.taps; ++tap) {
    const Index input = input_of(window, i % window.outputs, tap);
    for (Index channel = 0; input >= 0 && channel < a.channels; ++channel) {
      const Index x = (plane / a.filters * a.channels + channel) * window.inputs + input;
      const Index w = (filter * a.channels + channel) * window.taps + tap;
      total += load<double>(a.x, x) * load<double>(a.w, w);
    }
  }
  return total;
}

__device__ double element_of_x(const Convolve& a, Index i) {
  const Window& window = a.window;
  const Index plane = i / window.inputs;
  const Index first_filter = plane / a.channels % a.groups * a.filters;
  double total = 0;
  for (Index tap = 0; tap < window.taps; ++tap) {
    const Index output = output_of(window, i % window.inputs, tap);
    for (Index filter = 0; output >= 0 && filter < a.filters; ++filter) {
      const Index y = (plane / a.channels * a.filters + filter) * window.outputs + output;
      const Index w = ((first_filter + filter) * a.channels + plane % a.channels) * window.taps;
      total += load<double>(a.y, y) * load<double>(a.w, w + tap);
    }
  }
  return total;
}

__device__ double element_of_w(const Convolve& a, Index i) {
  const Window& window = a.window;
  const Index filter = i / window.taps / a.channels;
  const Index channel = filter / a.filters * a.channels + i / window.taps % a.channels;
  double total = 0;
  for (Index output = 0; output < window.outputs; ++output) {
    const Index input = input_of(window, output, i % window.taps);
    for (Index sample = 0; input >= 0 && sample < a.batch; ++sample) {
      const Index x = (sample * a.groups * a.channels + channel) * window.inputs + input;
      const Index y = (sample * a.groups * a.filters + filter) * window.outputs + output;
      total += load<double>(a.x, x) * load<double>(a.y, y);
    }
  }
  return total;
}

PLAIT_HOST_DEVICE Index result_size(const Convolve& a) {
  if (a.unknown == Unknown::X) return a.batch * a.groups * a.channels * a.window.inputs;
  if (a.unknown == Unknown::Y) return a.batch * a.groups * a.filters * a.window.outputs;
  return a.groups * a.filters * a.channels * a.window.taps;
}

__global__ void convolve(const __grid_constant__ Convolve a) {
  for (Index i = first_item(); i < result_size(a); i += item_step()) {
    if (a.unknown == Unknown::X) store(a.x, i, element_of_x(a, i));
    if (a.unknown == Unknown::W) store(a.w, i, element_of_w(a, i));
    if (a.unknown == Unknown::Y) store(a.y, i, element_of_y(a, i));
  }
}

__global__ void resample(const __grid_constant__ Resample a) {
  const Index inner = a.lines.inner;
  for (Index i = first_item(); i < a.lines.count() * a.lines.size; i += item_step()) {
    const Index row = i / inner % a.lines.size;
    const Index first = i / inner / a.lines.size * a.inputs * inner + i % inner;
    double total = 0;
    for (Index entry = a.starts[row]; entry < a.starts[row + 1]; ++entry)
      total += a.weights[entry] * load<double>(a.x, first + a.sources[entry] * inner);
    store(a.y, i, total);
  }
}

}  // namespace

cudaError_t launch(const Convolve& a, cudaStream_t stream) {
  return start(convolve, grid_for(result_size(a)), a, stream);
}

cudaError_t launch(const Resample& a, cudaStream_t stream) {
  return start(resample, grid_for(a.lines.count() * a.lines.size), a, stream);
}

}  // namespace plait::cuda::kernels
