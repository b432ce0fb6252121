// The examples that `plait train` draws its batches from.
#pragma once

#include <span>
#include <vector>

#include "cli/files.h"
#include "plait/attributes.h"
#include "plait/trainer.h"

namespace plait::cli {

/// The array in another element type, as NumPy makes float64 and int32 where a model takes float32
/// and int64. Throws, naming the row, if that would do more to a value than round a float.
Tensor converted(const std::string& name, const Tensor& array, DType dtype);

/// The array in the shape of an input, whose first axis is left aside: [n] suits [n, 1] and the
/// reverse, and images suit a flat input. Empty if it does not suit.
std::optional<Tensor> shaped_like(Dims wanted, const Tensor& array);

/// An array for each input, whose first axis counts examples. A scalar input has one value for all.
class Dataset {
 public:
  /// Throws an error that names any array that does not suit its input.
  Dataset(const Arrays& arrays, std::vector<Port> inputs, const Loss& loss);

  int64_t size() const { return size_; }
  /// The only batch size that the model takes, or 0 if it takes any.
  int64_t fixed_batch_size() const { return fixed_batch_size_; }
  /// Those examples, in the inputs' element types.
  NamedTensors batch(std::span<const int64_t> examples) const;
  /// How much their loss counts in a mean: by their labels that are not ignored, or their number.
  int64_t weight_of(std::span<const int64_t> examples) const;

 private:
  std::vector<Port> inputs_;
  std::vector<Tensor> arrays_;
  /// Only if the loss is a cross-entropy on class numbers.
  std::optional<Tensor> labels_;
  int64_t ignored_label_ = 0;
  int64_t size_ = -1;
  int64_t fixed_batch_size_ = 0;
};

}  // namespace plait::cli
