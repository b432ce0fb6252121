#pragma once

#include <cstddef>
#include <cstdint>

#include "plait/dtype.h"

namespace plait::cpu {

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

/// Element (i, j) is at data[i * row_stride + j * column_stride]. One of the strides is 1.
struct MatrixView {
  const void* data;
  int64_t row_stride, column_stride;
  DType dtype = DType::Float32;

  /// T has the size of an element.
  template <class T>
  const T* at(int64_t row, int64_t column) const {
    return static_cast<const T*>(data) + row * row_stride + column * column_stride;
  }
  /// What lies below and to the right of an element.
  MatrixView from(int64_t row, int64_t column) const {
    const int64_t bytes = (row * row_stride + column * column_stride) * size_of(dtype);
    return {static_cast<const std::byte*>(data) + bytes, row_stride, column_stride, dtype};
  }
  MatrixView transposed() const { return {data, column_stride, row_stride, dtype}; }
};

/// Kernels take a signed byte as the unsigned one that is 128 more. This is the bit to flip.
constexpr uint8_t sign_flip(DType dtype) {
  return dtype == DType::Int8 ? 0x80 : 0;
}

}  // namespace plait::cpu
