// 8-bit weights packed for exact products, and the form that the other operand must then take.
#pragma once

#include <memory>

#include "runtime/cpu/product/integer_epilogue.h"

namespace plait::cpu {

class IntegerWeights {
 public:
  /// From a matrix [depth, columns], or from a convolution's [filters, channels, taps...]. There
  /// is one zero point, or one for each column or filter.
  IntegerWeights(const Tensor& w, const Ints& zero_points);

  const ZeroPointTerms& terms() const { return terms_; }
  /// How many words a row of the other operand takes, or a pixel of an image.
  int64_t row_words() const { return row_words_; }
  /// That operand's rows as unsigned numbers in whole words: where they lie, or else in `spare`.
  /// Also sums each row, if terms() has zeros.
  const float* words_of(const Tensor& a, float* spare, int32_t* row_sums) const;
  /// A word that is full of this number.
  float word_of(uint8_t number) const;

  /// Multiplies such words, or patches of them, by the weights.
  void multiply(const float* words, const Patches* patches, int64_t rows,
                const IntegerEpilogue& epilogue) const;

 private:
  /// Else a word holds four bytes.
  bool in_shorts_;
  int64_t row_words_, taps_, columns_;
  std::shared_ptr<float> packed_;
  ZeroPointTerms terms_;
};

}  // namespace plait::cpu
