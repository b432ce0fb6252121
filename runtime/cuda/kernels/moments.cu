// The statistics of each channel for batch normalisation and its gradient, in one pass over x. The
// sums are doubles, and are taken about the channel's first element, so that little cancels.
#include "runtime/cuda/kernels/common.h"

namespace plait::cuda::kernels {
namespace {

// Of d, d^2, dy and dy * d, where d is x less that element.
using Totals = double[Moments::kCount];

__device__ double pivot_of(const Moments& a, Index channel) {
  const double first = load<double>(a.x, channel * a.lines.inner);
  return fabs(first) < infinity() ? first : 0;
}

// The parts take turns with a channel's elements, so that neighbours read neighbours.
__global__ void sum_parts(const __grid_constant__ Moments a) {
  const Team team(a.part_lanes);
  const Index channels = a.lines.size, inner = a.lines.inner;
  for (Index item = team.first; item < a.parts * channels; item += team.step) {
    const Index channel = item % channels;
    const double pivot = pivot_of(a, channel);
    Totals totals = {};
    for (Index i = item / channels * a.part_lanes + team.lane; i < a.lines.count();
         i += a.parts * a.part_lanes) {
      const Index at = inner == 1 ? i * channels + channel : a.lines.at(i, channel);
      const double d = load<double>(a.x, at) - pivot;
      totals[0] += d;
      totals[1] += d * d;
      if (!a.dy.data) continue;
      const double dy = load<double>(a.dy, at);
      totals[2] += dy;
      totals[3] += dy * d;
    }
#pragma unroll
    for (int k = 0; k < Moments::kCount; ++k) {
      const double total = team.reduce(Combine::Sum, totals[k]);
      if (team.lane == 0) a.partials[item * Moments::kCount + k] = total;
    }
  }
}

__global__ void join_sums(const __grid_constant__ InTeams<Moments> a) {
  const Team team(a.lanes);
  const Index channels = a.lines.size;
  for (Index channel = team.first; channel < channels; channel += team.step) {
    Totals means = {};
#pragma unroll
    for (int k = 0; k < Moments::kCount; ++k) {
      for (Index part = team.lane; part < a.parts; part += team.lanes)
        means[k] += a.partials[(part * channels + channel) * Moments::kCount + k];
      means[k] = team.reduce(Combine::Sum, means[k]) / double(a.lines.count());
    }
    if (team.lane > 0) continue;
    store(a.moments, channel, pivot_of(a, channel) + means[0]);
    store(a.moments, channels + channel, larger(means[1] - means[0] * means[0], 0.0));
    store(a.moments, 2 * channels + channel, means[2]);
    store(a.moments, 3 * channels + channel, means[3] - means[2] * means[0]);
  }
}

}  // namespace

cudaError_t launch(const Moments& a, cudaStream_t stream) {
  const cudaError_t status =
      start(sum_parts, grid_for(a.parts * a.lines.size, a.part_lanes), a, stream);
  if (status != cudaSuccess) return status;
  return start_teams(join_sums, a.lines.size, lanes_for(a.parts), a, stream);
}

}  // namespace plait::cuda::kernels
