// Reductions and running totals. Floats are combined as doubles, and in an order that depends only
// on the shapes.
#include "runtime/cuda/kernels/common.h"

namespace plait::cuda::kernels {
namespace {

// For an integer, the extremum of nothing is the limit of its own type.
template <class T>
__device__ T neutral(Combine how, Type type) {
  if (how != Combine::Max && how != Combine::Min) return how == Combine::Product ? 1 : 0;
  if constexpr (kIsReal<T>) {
    return how == Combine::Max ? -infinity() : infinity();
  } else {
    if (type == Type::Bool) return how == Combine::Min;
    const Bits top = Bits(1) << (integer_bits(type) - 1);
    const bool has_sign = type != Type::UInt64 && decode_integer(top, type) < 0;
    const Bits least = has_sign ? top : 0;
    return T(decode_integer(how == Combine::Max ? least : ~least, type));
  }
}

template <class T>
__global__ void reduce(const __grid_constant__ Reduce a) {
  const Team team(a.lanes);
  const Index part_size = (a.reduced.count + a.parts - 1) / a.parts;
  for (Index item = team.first; item < a.parts * a.kept.count; item += team.step) {
    const Index base = locate(a.kept, item % a.kept.count);
    const Index begin = item / a.kept.count * part_size;
    const Index end = smaller(begin + part_size, a.reduced.count);
    T total = neutral<T>(a.combine, a.x.type);
    const auto add = [&](T term) {
      if (a.combine == Combine::SumOfSquares) term = combine(Combine::Product, term, term);
      total = combine(a.combine, total, term);
    };
    // Without the branches of locate(), the loads of a batch start together.
    if (a.reduced.rank == 1) {
      const auto at = [&](Index i) { return base + i * a.reduced.strides[0]; };
      load_each<T>(a.x, begin + team.lane, end, team.lanes, at, add);
    } else {
      for (Index i = begin + team.lane; i < end; i += team.lanes)
        add(load<T>(a.x, base + locate(a.reduced, i)));
    }
    total = team.reduce(a.combine, total);
    if (team.lane == 0) store(a.y, item, total);
  }
}

// NaN beats every number, whichever extreme is wanted.
__global__ void find_extreme(const __grid_constant__ InTeams<FindExtreme> a) {
  const Team team(a.lanes);
  for (Index line = team.first; line < a.lines.count(); line += team.step) {
    // Positions count from the end at which ties are won.
    Bits best = 0;
    Index position = a.lines.size;
    for (Index i = team.lane; i < a.lines.size; i += team.lanes) {
      Bits key = order_key(a.x, a.lines.at(line, a.last ? a.lines.size - 1 - i : i));
      if (!a.largest && !(is_real(a.x.type) && key == kLastKey)) key = ~key;
      if (key <= best && position < a.lines.size) continue;
      best = key;
      position = i;
    }
    if (best != team.reduce(Combine::Max, best)) position = a.lines.size;
    position = team.reduce(Combine::Min, position);
    if (team.lane == 0) a.indices[line] = a.last ? a.lines.size - 1 - position : position;
  }
}

// Each lane takes a stretch of the line, and starts from the totals of the stretches before it.
template <class T>
__global__ void accumulate(const __grid_constant__ InTeams<Accumulate> a) {
  __shared__ T of_lane[kMaxThreads];
  const Team team(a.lanes);
  const Index stretch = (a.lines.size + team.lanes - 1) / team.lanes;
  const Index begin = team.lane * stretch;
  const Index end = smaller(begin + stretch, a.lines.size);
  const T start = neutral<T>(a.combine, a.x.type);
  for (Index line = team.first; line < a.lines.count(); line += team.step) {
    const auto at = [&](Index i) { return a.lines.at(line, a.reverse ? a.lines.size - 1 - i : i); };
    T total = start;
    if (team.lanes > 1) {
      for (Index i = begin; i < end; ++i) total = combine(a.combine, total, load<T>(a.x, at(i)));
      of_lane[team.lane] = total;
      __syncthreads();
      total = start;
      for (int lane = 0; lane < team.lane; ++lane) total = combine(a.combine, total, of_lane[lane]);
      __syncthreads();
    }
    for (Index i = begin; i < end; ++i) {
      const T before = total;
      total = combine(a.combine, total, load<T>(a.x, at(i)));
      store(a.y, at(i), a.exclusive ? before : total);
    }
  }
}

}  // namespace

cudaError_t launch(const Reduce& a, cudaStream_t stream) {
  const auto of_integers = a.x.type == Type::UInt64 ? reduce<Bits> : reduce<Index>;
  return start(is_real(a.x.type) ? reduce<double> : of_integers,
               grid_for(a.parts * a.kept.count, a.lanes), a, stream);
}

cudaError_t launch(const FindExtreme& a, cudaStream_t stream) {
  return start_teams(find_extreme, a.lines.count(), a.lines.lanes(), a, stream);
}

cudaError_t launch(const Accumulate& a, cudaStream_t stream) {
  return start_teams(is_real(a.x.type) ? accumulate<double> : accumulate<Index>, a.lines.count(),
                     a.lines.lanes(), a, stream);
}

}  // namespace plait::cuda::kernels
