// What the precompiled kernels share. Types are chosen at run time, so that one kernel serves all
// the types of a domain.
#pragma once

#include "runtime/cuda/launch.h"

#include "runtime/cuda/kernels/functions.h"

namespace plait::cuda::kernels {

template <class T>
__device__ __noinline__ T load_converted(Array array, Index i) {
  return decode<T>(read(array.data, width_of(array.type), i), array.type);
}

template <class T>
__device__ __noinline__ void store_converted(Array array, Index i, T x) {
  write(array.data, width_of(array.type), i, encode(x, array.type));
}

template <class T>
__device__ __forceinline__ T load(Array array, Index i) {
  if constexpr (kIsReal<T>) {
    const auto* halves = static_cast<const unsigned short*>(array.data);
    if (array.type == Type::Float32) return T(static_cast<float*>(array.data)[i]);
    if (array.type == Type::BFloat16) return T(bit_cast<float>(unsigned(halves[i]) << 16));
    if (array.type == Type::Float16) return T(decode_half(halves[i]));
    if (array.type == Type::Float64) return T(static_cast<double*>(array.data)[i]);
  }
  return load_converted<T>(array, i);
}

/// Calls visit(element at(i)) for i = first, first + step, ... below `end`, in that order. The
/// usual types are loaded several at a time.
template <class T, class At, class Visit>
__device__ __forceinline__ void load_each(Array array, Index first, Index end, Index step, At at,
                                          Visit visit) {
  constexpr int kCount = 2 * kLoadsAtOnce;
  const auto in_batches = [&](Type type) {
    for (; first + (kCount - 1) * step < end; first += kCount * step) {
      T loaded[kCount];
#pragma unroll
      for (int k = 0; k < kCount; ++k)
        loaded[k] = load<T>({array.data, type}, at(first + k * step));
#pragma unroll
      for (int k = 0; k < kCount; ++k) visit(loaded[k]);
    }
  };
  if constexpr (kIsReal<T>) {
    if (array.type == Type::Float32) in_batches(Type::Float32);
    if (array.type == Type::BFloat16) in_batches(Type::BFloat16);
    if (array.type == Type::Float64) in_batches(Type::Float64);
  }
  for (; first < end; first += step) visit(load<T>(array, at(first)));
}

template <class T>
__device__ __forceinline__ void store(Array array, Index i, T x) {
  // A double goes the long way to 16 bits, so that it is rounded once.
  constexpr bool kIsFloat = kIsReal<T> && sizeof(T) == sizeof(float);
  auto* halves = static_cast<unsigned short*>(array.data);
  if (kIsReal<T> && array.type == Type::Float32) {
    static_cast<float*>(array.data)[i] = float(x);
  } else if (kIsFloat && array.type == Type::BFloat16) {
    halves[i] = static_cast<unsigned short>(encode_bfloat(float(x)));
  } else if (kIsFloat && array.type == Type::Float16) {
    halves[i] = static_cast<unsigned short>(encode_half(float(x)));
  } else {
    store_converted(array, i, x);
  }
}

__device__ __forceinline__ void copy_element(Array from, Index i, void* to, Index j) {
  const int width = width_of(from.type);
  write(to, width, j, read(from.data, width, i));
}

__device__ __forceinline__ Index locate(const Strides& view, Index position) {
  Index offset = 0;
  for (int axis = 0; axis + 1 < view.rank; ++axis) {
    const Index outer = position / view.sizes[axis];
    offset += (position - outer * view.sizes[axis]) * view.strides[axis];
    position = outer;
  }
  return offset + position * view.strides[view.rank - 1];
}

constexpr Bits kLastKey = ~Bits(0);

/// A key that sorts as the element does. The two zeros are equal, and NaN has the last key.
inline __device__ __noinline__ Bits order_key(Array array, Index i) {
  constexpr Bits kSign = Bits(1) << 63;
  const Domain domain = domain_of(array.type);
  if (domain == Domain::Unsigned) return static_cast<Bits*>(array.data)[i];
  if (domain == Domain::Signed) return Bits(load<Index>(array, i)) ^ kSign;
  const double x = load<double>(array, i);
  if (x != x) return kLastKey;
  return x < 0 ? ~bit_cast<Bits>(x) : bit_cast<Bits>(x) | kSign;
}

PLAIT_HOST_DEVICE inline bool is_real(Type type) {
  return domain_of(type) == Domain::Float || domain_of(type) == Domain::Double;
}

template <class T>
__device__ __forceinline__ T combine(Combine how, T a, T b) {
  if (how == Combine::Max) return larger(a, b);
  if (how == Combine::Min) return smaller(a, b);
  if constexpr (kIsReal<T>) {
    return how == Combine::Product ? a * b : a + b;
  } else {
    return T(how == Combine::Product ? Bits(a) * Bits(b) : Bits(a) + Bits(b));
  }
}

/// Whether this thread is the one to describe the fault.
__device__ __forceinline__ bool claim(const FaultSite& site) {
  return atomicCAS(&site.fault->site, 0ULL, site.number) == 0;
}

/// The threads that share one item, as grid_for() lays them out: one alone, or a whole block.
struct Team {
  __device__ explicit Team(int lanes)
      : lanes(lanes),
        lane(lanes > 1 ? threadIdx.x : 0),
        first(lanes > 1 ? blockIdx.x : first_item()),
        step(lanes > 1 ? gridDim.x : item_step()) {}

  __device__ void synchronize() const {
    if (lanes > 1) __syncthreads();
  }

  /// Every lane must call this, and gets the same result.
  template <class T>
  __device__ T reduce(Combine how, T value) const {
    if (lanes == 1) return value;
    for (int distance = kWarp / 2; distance > 0; distance /= 2)
      value = combine(how, value, __shfl_xor_sync(0xFFFFFFFF, value, distance));
    if (lanes == kWarp) return value;
    __shared__ T of_warp[kMaxThreads / kWarp];
    if (lane % kWarp == 0) of_warp[lane / kWarp] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < lanes / kWarp; ++warp) value = combine(how, value, of_warp[warp]);
    __syncthreads();
    return value;
  }

  int lanes;
  int lane;
  Index first;
  Index step;
};

/// A kernel's arguments, with the number of lanes that it is launched with.
template <class Arguments>
struct InTeams : Arguments {
  int lanes;
};

template <class Arguments>
cudaError_t start_teams(void (*kernel)(InTeams<Arguments>), Index items, int lanes,
                        const Arguments& arguments, cudaStream_t stream) {
  return start(kernel, grid_for(items, lanes), InTeams<Arguments>{arguments, lanes}, stream);
}

}  // namespace plait::cuda::kernels
