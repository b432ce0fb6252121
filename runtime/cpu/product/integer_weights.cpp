#include "runtime/cpu/product/integer_weights.h"

#include <algorithm>
#include <bit>

#include "ir/axes.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/simd/integers.h"

namespace plait::cpu {
namespace {

// For each tap, a matrix [depth, columns] of signed numbers: unsigned ones are 128 less.
struct SignedWeights {
  SignedWeights(const Tensor& w, bool is_matrix)
      : depth(w.dim(is_matrix ? 0 : 1)),
        columns(w.dim(is_matrix ? 1 : 0)),
        taps(w.size() / depth / columns),
        numbers(w.size()) {
    const uint8_t flip = sign_flip(w) ^ 0x80;
    const int64_t row_step = is_matrix ? columns : taps, column_step = is_matrix ? 1 : depth * taps;
    parallel_for(taps * depth, columns, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const uint8_t* from = bytes_of(w) + row % depth * row_step + row / depth;
        for (int64_t j = 0; j < columns; ++j)
          numbers[row * columns + j] = static_cast<int8_t>(from[j * column_step] ^ flip);
      }
    });
  }

  bool has_large_pair() const {
    for (int64_t row = 0; row + 1 < taps * depth; ++row) {
      const bool starts_pair = row % depth % 2 == 0 && row % depth + 1 < depth;
      const int16_t* first = &numbers[row * columns];
      for (int64_t j = 0; starts_pair && j < columns; ++j) {
        if (std::abs(first[j] + first[columns + j]) > 128) return true;
      }
    }
    return false;
  }

  /// Each tap's rows are filled up with zeros, to `words` words.
  template <class Element>
  std::shared_ptr<float> packed(int64_t words) const {
    constexpr int64_t kPerWord = sizeof(float) / sizeof(Element);
    Tensor matrix(DType::Float32, {taps * words, columns});
    for (int64_t row = 0; row < taps * depth; ++row) {
      const int64_t word = row / depth * words + row % depth / kPerWord;
      Element* to =
          static_cast<Element*>(matrix.raw()) + word * columns * kPerWord + row % depth % kPerWord;
      for (int64_t j = 0; j < columns; ++j) to[j * kPerWord] = numbers[row * columns + j];
    }
    return pack_weight({matrix.data<float>(), columns, 1}, taps * words, columns);
  }

  const int64_t depth, columns, taps;
  std::vector<int16_t> numbers;
};

}  // namespace

IntegerWeights::IntegerWeights(const Tensor& tensor, const Ints& zero_points) {
  SignedWeights w(tensor, tensor.rank() == 2);
  taps_ = w.taps;
  columns_ = w.columns;
  const int shift = tensor.dtype() == DType::UInt8 ? 128 : 0;
  std::vector<int32_t> zeros(columns_);
  for (int64_t j = 0; j < columns_; ++j)
    zeros[j] = static_cast<int32_t>(zero_points[j % zero_points.size()] - shift);
  const bool has_zeros = std::ranges::count(zeros, 0) < columns_;
  // The sums of an image's patches are not at hand, so there the zero points are taken out now.
  in_shorts_ =
      (has_zeros && tensor.rank() > 2) || (simd::byte_pairs_saturate() && w.has_large_pair());

  terms_.column_sums.resize(columns_);
  for (int16_t* row = w.numbers.data(); row < w.numbers.data() + tensor.size(); row += columns_) {
    for (int64_t j = 0; j < columns_; ++j) {
      terms_.column_sums[j] += row[j] - zeros[j];
      if (in_shorts_) row[j] = static_cast<int16_t>(row[j] - zeros[j]);
    }
  }
  if (has_zeros && !in_shorts_) terms_.zeros = std::move(zeros);
  row_words_ = pieces_for(w.depth, in_shorts_ ? 2 : 4);
  packed_ = in_shorts_ ? w.packed<int16_t>(row_words_) : w.packed<int8_t>(row_words_);
}

// What fills up a row's last word meets a weight of zero.
const float* IntegerWeights::words_of(const Tensor& a, float* spare, int32_t* row_sums) const {
  const int64_t depth = a.dim(-1);
  const uint8_t flip = sign_flip(a);
  const bool aligned = depth % 4 == 0 && reinterpret_cast<uintptr_t>(a.raw()) % 4 == 0;
  const bool in_place = !in_shorts_ && !flip && aligned, sums_rows = !terms_.zeros.empty();
  if (in_place && !sums_rows) return static_cast<const float*>(a.raw());
  parallel_for(a.size() / depth, depth / 4 + 4, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const uint8_t* from = bytes_of(a) + row * depth;
      void* to = spare + row * row_words_;
      if (sums_rows) row_sums[row] = simd::sum_bytes(from, flip, depth);
      if (in_shorts_) {
        simd::widen_bytes(from, flip, static_cast<int16_t*>(to), depth);
      } else if (!in_place) {
        simd::flip_bytes(from, flip, static_cast<uint8_t*>(to), depth);
      }
    }
  });
  return in_place ? static_cast<const float*>(a.raw()) : spare;
}

float IntegerWeights::word_of(uint8_t number) const {
  return std::bit_cast<float>(number * (in_shorts_ ? 0x00010001u : 0x01010101u));
}

void IntegerWeights::multiply(const float* words, const Patches* patches, int64_t rows,
                              const IntegerEpilogue& epilogue) const {
  const auto finish = [&](Range block_rows, Range columns) {
    epilogue.finish(block_rows, columns);
  };
  const Callback<Range, Range> after_block = finish;
  cpu::multiply({.m = rows,
                 .n = columns_,
                 .k = taps_ * row_words_,
                 .a = {words, row_words_, 1},
                 .patches = patches,
                 .packed_b = packed_.get(),
                 .c = epilogue.sums(),
                 .c_stride = columns_,
                 .kernel = in_shorts_ ? simd::multiply_short_panel : simd::multiply_byte_panel,
                 .after_block = &after_block});
}

}  // namespace plait::cpu
