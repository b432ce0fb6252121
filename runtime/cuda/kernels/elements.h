// Elements of every type as bits, and as numbers. The rounding is that of ir/convert.cpp.
#pragma once

#include "runtime/cuda/kernels/types.h"

namespace plait::cuda::kernels {

template <class To, class From>
__device__ __forceinline__ To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

template <class T>
constexpr bool kIsReal = T(0.5) != T(0);
template <class T>
constexpr bool kIsSigned = T(-1) < T(1);

__device__ __forceinline__ float infinity() {
  return bit_cast<float>(0x7F800000U);
}

__device__ __forceinline__ float not_a_number() {
  return bit_cast<float>(0x7FC00000U);
}

/// This thread's first item in a loop over all the grid's threads, and the step to its next.
__device__ __forceinline__ Index first_item() {
  return Index(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ Index item_step() {
  return Index(gridDim.x) * blockDim.x;
}

/// Calls put(i, get(i)) on this thread's share of the items, with several gets before their puts.
/// A get should only load, and may be called for an item twice.
template <class Get, class Put>
__device__ __forceinline__ void map_items(Index count, Get get, Put put) {
  for (Index first = first_item(); first < count; first += kLoadsAtOnce * item_step()) {
    decltype(get(first)) got[kLoadsAtOnce];
#pragma unroll
    for (int k = 0; k < kLoadsAtOnce; ++k) {
      const Index i = first + k * item_step();
      got[k] = get(i < count ? i : first);
    }
#pragma unroll
    for (int k = 0; k < kLoadsAtOnce; ++k) {
      if (const Index i = first + k * item_step(); i < count) put(i, got[k]);
    }
  }
}

/// Where an operand is at a position of the walk.
__device__ __forceinline__ Index locate(const Walk& walk, int operand, Index position) {
  Index offset = 0;
  for (int axis = 0; axis + 1 < walk.rank; ++axis) {
    const Index outer = position / walk.sizes[axis];
    offset += (position - outer * walk.sizes[axis]) * walk.strides[axis][operand];
    position = outer;
  }
  return offset + position * walk.strides[walk.rank - 1][operand];
}

__device__ __forceinline__ Bits read(const void* data, int width, Index i) {
  if (width == 4) return static_cast<const unsigned*>(data)[i];
  if (width == 8) return static_cast<const Bits*>(data)[i];
  if (width == 2) return static_cast<const unsigned short*>(data)[i];
  return static_cast<const unsigned char*>(data)[i];
}

__device__ __forceinline__ void write(void* data, int width, Index i, Bits bits) {
  if (width == 4) {
    static_cast<unsigned*>(data)[i] = unsigned(bits);
  } else if (width == 8) {
    static_cast<Bits*>(data)[i] = bits;
  } else if (width == 2) {
    static_cast<unsigned short*>(data)[i] = static_cast<unsigned short>(bits);
  } else {
    static_cast<unsigned char*>(data)[i] = static_cast<unsigned char>(bits);
  }
}

// Floats narrower than float32

/// A sign bit, an exponent and a mantissa. Past `largest` come infinity, if there is one, and NaN.
struct FloatFormat {
  unsigned sign;
  int mantissa_bits;
  int bias;
  int largest;
  bool has_infinity;
  /// If it is the sign bit alone, there is no negative zero.
  unsigned nan;
};

__device__ __forceinline__ FloatFormat format_of(Type type) {
  if (type == Type::Float16) return {0x8000, 10, 15, 0x7BFF, true, 0x7E00};
  if (type == Type::BFloat16) return {0x8000, 7, 127, 0x7F7F, true, 0x7FC0};
  if (type == Type::Float8E4M3FN) return {0x80, 3, 7, 0x7E, false, 0x7F};
  if (type == Type::Float8E4M3FNUZ) return {0x80, 3, 8, 0x7F, false, 0x80};
  if (type == Type::Float8E5M2) return {0x80, 2, 15, 0x7B, true, 0x7E};
  if (type == Type::Float8E5M2FNUZ) return {0x80, 2, 16, 0x7F, false, 0x80};
  return {0x8, 1, 1, 0x7, false, 0};
}

inline __device__ __noinline__ float decode_any_float(unsigned bits, Type type) {
  if (type == Type::Float8E8M0) return bits == 255 ? not_a_number() : ldexpf(1, int(bits) - 127);
  const FloatFormat format = format_of(type);
  const int code = bits & (format.sign - 1);
  if (bits == format.sign && format.nan == format.sign) return not_a_number();
  float magnitude = format.has_infinity && code == format.largest + 1 ? infinity() : not_a_number();
  if (code <= format.largest) {
    const int exponent = code >> format.mantissa_bits > 0 ? code >> format.mantissa_bits : 1;
    magnitude = ldexpf(float(code - ((exponent - 1) << format.mantissa_bits)),
                       exponent - format.bias - format.mantissa_bits);
  }
  return bits & format.sign ? -magnitude : magnitude;
}

__device__ __forceinline__ unsigned encode_power_of_two(double magnitude, unsigned rules) {
  if (magnitude != magnitude) return 255;
  if (magnitude < 0x1p-127) return rules & kOverflows ? 255 : 0;
  if (magnitude > 0x1p127) return rules & kOverflows ? 255 : 254;
  const int exponent = ilogb(magnitude);
  const double mantissa = scalbn(magnitude, -exponent);
  const bool up =
      rules & kRoundsToNearest ? mantissa >= 1.5 : !(rules & kRoundsDown) && mantissa > 1;
  return exponent + 127 + up;
}

inline __device__ __noinline__ unsigned encode_any_float(double x, Type type, unsigned rules) {
  if (type == Type::Float8E8M0) return encode_power_of_two(fabs(x), rules);
  const FloatFormat format = format_of(type);
  const unsigned sign = bit_cast<Bits>(x) >> 63 ? format.sign : 0;
  if (x != x) return sign | format.nan;
  const double magnitude = fmin(fabs(x), 0x1p200);
  const int biased = magnitude == 0 ? 1 : ilogb(magnitude) + format.bias;
  const int exponent = biased > 1 ? biased : 1;
  const double steps = rint(scalbn(magnitude, format.mantissa_bits + format.bias - exponent));
  const int code = ((exponent - 1) << format.mantissa_bits) + int(steps);
  if (code == 0 && format.nan == format.sign) return 0;
  if (code <= format.largest) return sign | code;
  const bool saturates = format.sign == 0x8 || (format.sign == 0x80 && !(rules & kOverflows));
  if (saturates) return sign | format.largest;
  return sign | (format.has_infinity ? format.largest + 1 : format.nan);
}

__device__ __forceinline__ float decode_half(unsigned bits) {
  const unsigned code = bits & 0x7FFF;
  // The product moves the exponent's bias from 15 to 127, and normalises a subnormal half.
  const float scaled = bit_cast<float>(code << 13) * 0x1p112F;
  const unsigned magnitude = code < 0x7C00 ? bit_cast<unsigned>(scaled) : code << 13 | 0x7F800000;
  return bit_cast<float>((bits & 0x8000) << 16 | magnitude);
}

__device__ __forceinline__ unsigned encode_half(float x) {
  const unsigned sign = bit_cast<unsigned>(x) >> 16 & 0x8000;
  const unsigned magnitude = bit_cast<unsigned>(x) & 0x7FFFFFFF;
  if (x != x) return sign | 0x7E00;
  if (fabsf(x) < 0x1p-14F) return sign | unsigned(rintf(fabsf(x) * 0x1p24F));
  const unsigned code = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  return sign | (code < 0x7C00 ? code : 0x7C00);
}

__device__ __forceinline__ unsigned encode_bfloat(float x) {
  const unsigned bits = bit_cast<unsigned>(x);
  return (x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Every type

/// For the types of Domain::Float.
__device__ __forceinline__ float decode_float(Bits bits, Type type) {
  if (type == Type::Float32) return bit_cast<float>(unsigned(bits));
  if (type == Type::Float16) return decode_half(unsigned(bits));
  if (type == Type::BFloat16) return bit_cast<float>(unsigned(bits) << 16);
  return decode_any_float(unsigned(bits), type);
}

__device__ __forceinline__ int integer_bits(Type type) {
  if (type == Type::Int2 || type == Type::UInt2) return 2;
  return type == Type::Int4 || type == Type::UInt4 ? 4 : 8 * width_of(type);
}

/// For integers and bool.
__device__ __forceinline__ Index decode_integer(Bits bits, Type type) {
  if (type == Type::Bool) return bits != 0;
  const int unused = 64 - integer_bits(type);
  const bool is_signed = type == Type::Int8 || type == Type::Int16 || type == Type::Int32 ||
                         type == Type::Int4 || type == Type::Int2;
  return is_signed ? Index(bits << unused) >> unused : Index(bits << unused >> unused);
}

template <class T>
__device__ __forceinline__ T decode(Bits bits, Type type) {
  const Domain domain = domain_of(type);
  if (domain == Domain::Float) return T(decode_float(bits, type));
  if (domain == Domain::Double) return T(bit_cast<double>(bits));
  return domain == Domain::Unsigned ? T(bits) : T(decode_integer(bits, type));
}

/// A float beyond the range gives the lowest int32 or int64, which then wraps.
__device__ __forceinline__ Bits truncated(double x, Type type) {
  if (type == Type::UInt64 && x >= 0x1p63 && x < 0x1p64) return Bits(x);
  const double limit = width_of(type) < 4 || type == Type::Int32 ? 0x1p31 : 0x1p63;
  return Bits(Index(fabs(x) < limit ? x : -limit));
}

template <class T>
__device__ __forceinline__ Bits encode(T x, Type type, unsigned rules = 0) {
  if (type == Type::Float32) return bit_cast<unsigned>(float(x));
  if (type == Type::Float64) return bit_cast<Bits>(double(x));
  if (type == Type::Bool) return x != 0;
  if (domain_of(type) != Domain::Float) {
    const int unused = 64 - integer_bits(type);
    return (kIsReal<T> ? truncated(double(x), type) : Bits(x)) << unused >> unused;
  }
  if constexpr (sizeof(T) == sizeof(float)) {
    if (type == Type::Float16) return encode_half(x);
    if (type == Type::BFloat16) return encode_bfloat(x);
  } else if constexpr (!kIsReal<T>) {
    // What a double would drop stays as one low bit, so that x is rounded only once.
    if (fabs(double(x)) >= 0x1p53 && (x & 0xFFF) != 0) x = (x & ~T(0xFFF)) | 0x800;
  }
  return encode_any_float(double(x), type, rules);
}

}  // namespace plait::cuda::kernels
