// Each element type is read exactly into one of five carriers (float, double, int32_t, int64_t and
// uint64_t), and written from it. So a conversion rounds once, and needs no loop for each pair.
#include "ir/convert.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "base/parallel.h"
#include "ir/device_memory.h"
#include "ir/narrow_floats.h"
#include "plait/op/dispatch.h"

namespace plait {
namespace {

constexpr int64_t kChunk = 1024;

template <class From, class To, class F>
void transform(const void* from, void* to, int64_t count, F f) {
  const From* __restrict source = static_cast<const From*>(from);
  To* __restrict target = static_cast<To*>(to);
  for (int64_t i = 0; i < count; ++i) target[i] = f(source[i]);
}

/// Integers wrap. ONNX leaves a float beyond an integer's range undefined: here, on any processor,
/// it gives the lowest int32 or int64 (as x86 does), which then wraps.
template <class To, class From>
To cast_number(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    if (std::is_same_v<To, uint64_t> && x >= 0x1p63 && x < 0x1p64) return static_cast<uint64_t>(x);
    using Whole =
        std::conditional_t<sizeof(To) < 4 || std::is_same_v<To, int32_t>, int32_t, int64_t>;
    constexpr auto kLowest = static_cast<From>(std::numeric_limits<Whole>::lowest());
    return static_cast<To>(static_cast<Whole>(std::abs(x) < -kLowest ? x : kLowest));
  } else {
    return static_cast<To>(x);
  }
}

/// A double that rounds to any narrow float as x itself does: bits that it drops stay as a low 1.
template <class T>
double sticky_double(T x) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    const bool exact = std::abs(static_cast<double>(x)) < 0x1p53;
    if (!exact && (x & 0xFFF) != 0) x = (x & ~T{0xFFF}) | 0x800;
  }
  return static_cast<double>(x);
}

/// The width of an integer type narrower than a byte, or 0.
int sub_byte_bits(DType dtype) {
  if (dtype == DType::Int4 || dtype == DType::UInt4) return 4;
  return dtype == DType::Int2 || dtype == DType::UInt2 ? 2 : 0;
}

/// The shortest text that reads back as the same number.
template <class T>
std::string print_number(T x) {
  if constexpr (std::is_integral_v<T>) {
    return std::to_string(x);
  } else {
    if (std::isnan(x)) return "NaN";
    if (std::isinf(x)) return x > 0 ? "INF" : "-INF";
    const bool plain = x == 0 || (std::abs(x) >= T(1e-4) && std::abs(x) < T(1e16));
    std::array<char, 48> text;
    const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
    return {text.data(), std::to_chars(text.data(), text.data() + text.size(), x, format).ptr};
  }
}

template <class T>
T number_in(const std::string& text) {
  constexpr const char* kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  require(first != std::string::npos, "cannot read a number from the string '{}'", text);
  const char* begin = text.data() + first + (text[first] == '+' ? 1 : 0);
  const char* end = text.data() + text.find_last_not_of(kSpace) + 1;
  T number{};
  const auto [stop, error] = std::from_chars(begin, end, number);
  if (stop == end && error == std::errc{}) return number;
  if constexpr (std::is_integral_v<T>) {
    return cast_number<T>(number_in<double>(text));
  } else {
    require(stop == end && error == std::errc::result_out_of_range,
            "cannot read a number from the string '{}'", text);
    return static_cast<T>(std::strtod(begin, nullptr));  // infinity or zero
  }
}

void read(DType dtype, const void* from, float* to, int64_t count) {
  if (dtype == DType::Float16)
    return transform<uint16_t, float>(from, to, count, [](auto x) { return decode_float16(x); });
  if (dtype == DType::BFloat16)
    return transform<uint16_t, float>(from, to, count, [](auto x) { return decode_bfloat16(x); });
  transform<uint8_t, float>(from, to, count, [=](auto x) { return decode_float(x, dtype); });
}

void read(DType dtype, const void* from, int32_t* to, int64_t count) {
  if (dtype == DType::Bool)
    return transform<uint8_t, int32_t>(from, to, count, [](auto x) { return x != 0; });
  if (const int bits = sub_byte_bits(dtype)) {
    const int mask = (1 << bits) - 1;
    const int sign = dtype == DType::Int4 || dtype == DType::Int2 ? 1 << (bits - 1) : 0;
    return transform<uint8_t, int32_t>(from, to, count,
                                       [=](auto x) { return ((x & mask) ^ sign) - sign; });
  }
  dispatch<int8_t, uint8_t, int16_t, uint16_t>(
      dtype, [&]<class T>() { transform<T, int32_t>(from, to, count, [](T x) { return x; }); });
}

template <class Carrier>
void write_narrow_float(const Carrier* from, DType dtype, void* to, int64_t count,
                        const CastRules& rules) {
  // An integer that a float cannot hold exactly is beyond the range of float16 anyway.
  if (dtype == DType::Float16 && !std::is_same_v<Carrier, double>) {
    return transform<Carrier, uint16_t>(
        from, to, count, [](auto x) { return encode_float16(static_cast<float>(x)); });
  }
  if constexpr (std::is_same_v<Carrier, float>) {
    if (dtype == DType::BFloat16)
      return transform<float, uint16_t>(from, to, count, [](auto x) { return encode_bfloat16(x); });
  }
  const auto encode = [&](Carrier x) { return encode_float(sticky_double(x), dtype, rules); };
  if (size_of(dtype) == 2) return transform<Carrier, uint16_t>(from, to, count, encode);
  transform<Carrier, uint8_t>(from, to, count, encode);
}

template <class Carrier>
void write(const Carrier* from, DType dtype, void* to, int64_t count, const CastRules& rules) {
  if (is_narrow_float(dtype)) return write_narrow_float(from, dtype, to, count, rules);
  if (dtype == DType::String)
    return transform<Carrier, std::string>(from, to, count, print_number<Carrier>);
  if (const int bits = sub_byte_bits(dtype)) {
    return transform<Carrier, uint8_t>(
        from, to, count, [=](Carrier x) { return cast_number<uint8_t>(x) & ((1 << bits) - 1); });
  }
  // A signed and an unsigned type of 8 or 16 bits get the same bits.
  if (dtype == DType::Int8) dtype = DType::UInt8;
  if (dtype == DType::Int16) dtype = DType::UInt16;
  dispatch<float, double, int64_t, int32_t, bool, uint8_t, uint16_t, uint32_t, uint64_t>(
      dtype, [&]<class T>() {
        transform<Carrier, T>(from, to, count, [](Carrier x) { return cast_number<T>(x); });
      });
}

DType carrier_of(DType from, DType to) {
  if (from == DType::String) {
    if (to == DType::Float32 || to == DType::UInt64) return to;
    return is_integer(to) ? DType::Int64 : DType::Float64;
  }
  if (is_narrow_float(from)) return DType::Float32;
  if (from == DType::UInt32) return DType::Int64;
  return size_of(from) <= 2 ? DType::Int32 : from;
}

template <class Carrier>
void read_carrier(DType dtype, const void* from, Carrier* to, int64_t count) {
  if (dtype == DType::String) {
    transform<std::string, Carrier>(from, to, count, number_in<Carrier>);
  } else if constexpr (std::is_same_v<Carrier, int64_t>) {
    transform<uint32_t, int64_t>(from, to, count, [](uint32_t x) { return x; });
  } else if constexpr (sizeof(Carrier) == 4) {
    read(dtype, from, to, count);
  }
}

template <class Carrier>
void convert_range(const Tensor& from, Tensor& to, int64_t begin, int64_t end,
                   const CastRules& rules) {
  const size_t from_size = size_of(from.dtype());
  const size_t to_size = size_of(to.dtype());
  std::array<Carrier, kChunk> carried;
  for (int64_t at = begin; at < end; at += kChunk) {
    const int64_t count = std::min(kChunk, end - at);
    const void* source = static_cast<const char*>(from.raw()) + at * from_size;
    void* target = static_cast<char*>(to.raw()) + at * to_size;
    if (from.dtype() == dtype_of<Carrier>()) {
      write(static_cast<const Carrier*>(source), to.dtype(), target, count, rules);
    } else if (to.dtype() == dtype_of<Carrier>()) {
      read_carrier(from.dtype(), source, static_cast<Carrier*>(target), count);
    } else {
      read_carrier(from.dtype(), source, carried.data(), count);
      write(carried.data(), to.dtype(), target, count, rules);
    }
  }
}

bool is_convertible(DType dtype) {
  return dtype != DType::Undefined && dtype != DType::Complex64 && dtype != DType::Complex128;
}

template <class T>
std::vector<T> elements_as(const Tensor& tensor) {
  std::vector<T> elements(tensor.size());
  Tensor view = Tensor::borrow(dtype_of<T>(), {tensor.size()}, elements.data());
  convert(tensor, view);
  return elements;
}

}  // namespace

void convert(const Tensor& from, Tensor& to, const CastRules& rules) {
  require(from.kind() == Kind::Tensor, "needs a tensor, got {}", from);
  if (from.dtype() == to.dtype()) return copy_elements(from, to);
  require(is_convertible(from.dtype()) && is_convertible(to.dtype()), "cannot convert {} to {}",
          from.dtype(), to.dtype());
  require(from.size() == to.size(), "cannot convert {} into {}", from, to);
  if (from.is_cuda()) return convert(from.to_host(), to, rules);
  if (to.is_cuda()) {
    Tensor converted = Tensor::uninitialized(to.dtype(), to.shape());
    convert(from, converted, rules);
    return copy_elements(converted, to);
  }
  dispatch<float, double, int32_t, int64_t, uint64_t>(
      carrier_of(from.dtype(), to.dtype()), [&]<class Carrier>() {
        parallel_for(from.size(), 1, [&](int64_t begin, int64_t end) {
          convert_range<Carrier>(from, to, begin, end, rules);
        });
      });
}

void copy_elements(const Tensor& from, Tensor& to) {
  require(from.dtype() == to.dtype() && from.size() == to.size(), "cannot copy {} into {}", from,
          to);
  if (from.raw() == to.raw() || from.size() == 0) return;
  if (from.is_cuda() || to.is_cuda()) {
    device_memory().copy(from, to);
  } else if (from.dtype() == DType::String) {
    std::copy_n(from.data<std::string>(), from.size(), to.data<std::string>());
  } else {
    std::memcpy(to.raw(), from.raw(), from.bytes());
  }
}

Tensor Tensor::astype(DType dtype) const {
  require(kind_ == Kind::Tensor, "only a tensor can be converted, not {}", *this);
  if (dtype == dtype_) return *this;
  Tensor converted = uninitialized(dtype, shape_);
  convert(*this, converted);
  return converted;
}

Ints to_ints(const Tensor& tensor) {
  return elements_as<int64_t>(tensor);
}

Floats to_floats(const Tensor& tensor) {
  return elements_as<double>(tensor);
}

DType widened(DType dtype) {
  if (is_narrow_float(dtype)) return DType::Float32;
  return is_integer(dtype) && size_of(dtype) < 8 ? DType::Int64 : dtype;
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.kind() != b.kind() || a.dtype() != b.dtype()) return false;
  if (a.kind() == Kind::None) return true;
  if (a.kind() != Kind::Tensor) return std::ranges::equal(a.items(), b.items(), identical);
  if (a.shape() != b.shape()) return false;
  if (a.size() == 0 || a.raw() == b.raw()) return true;
  if (a.is_cuda() || b.is_cuda()) return identical(a.to_host(), b.to_host());
  if (a.dtype() == DType::String)
    return std::ranges::equal(a.values<std::string>(), b.values<std::string>());
  return std::memcmp(a.raw(), b.raw(), a.bytes()) == 0;
}

}  // namespace plait
