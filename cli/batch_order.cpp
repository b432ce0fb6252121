#include "cli/batch_order.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "plait/op/check.h"

namespace plait::cli {

constexpr int kDefaultBatchSize = 32;

BatchOrder::BatchOrder(const Dataset& data, const EpochOptions& options, const Ranks& ranks)
    : options_(options),
      ranks_(ranks),
      batch_size_(options.batch_size),
      unit_(std::max<int64_t>(1, data.fixed_batch_size())),
      training_(data.size()) {
  const bool is_fixed = data.fixed_batch_size() > 0;
  if (batch_size_ == 0) batch_size_ = is_fixed ? unit_ * ranks.size() : kDefaultBatchSize;
  require(!is_fixed || (batch_size_ % unit_ == 0 && batch_size_ <= unit_ * ranks.size()),
          "the model takes only batches of {}{}, not {}", unit_,
          ranks.size() > 1 ? message(" on each of up to {} ranks", ranks.size()) : "", batch_size_);
  require(options.validation < 1, "--validation is a share below 1, got {}", options.validation);

  std::iota(training_.begin(), training_.end(), 0);
  if (options.validation > 0) {
    const auto held_out = std::max<int64_t>(1, std::llround(options.validation * data.size()));
    training_ = shuffled(std::move(training_), 0);
    validation_.assign(training_.end() - held_out, training_.end());
    training_.resize(training_.size() - held_out);
    require(usable(validation_) > 0, "the {} examples for validation do not fill a batch of {}",
            held_out, unit_);
  }
  require(steps_per_epoch() > 0, "the {} examples for training do not fill a batch of {}",
          training_.size(), unit_);
}

std::vector<Ints> BatchOrder::training_batches(int64_t epoch) const {
  return in_batches(shuffled(training_, epoch + 1), batch_size_);
}

Ints BatchOrder::own_part(const Ints& batch) const {
  const int64_t units = std::ssize(batch) / unit_;
  const auto start = [&](int rank) { return batch.begin() + units * rank / ranks_.size() * unit_; };
  return {start(ranks_.rank()), start(ranks_.rank() + 1)};
}

std::vector<Ints> BatchOrder::validation_batches() const {
  const int64_t units_per_rank = (batch_size_ / unit_ + ranks_.size() - 1) / ranks_.size();
  const std::vector<Ints> all = in_batches(validation_, units_per_rank * unit_);
  std::vector<Ints> own;
  for (size_t i = ranks_.rank(); i < all.size(); i += ranks_.size()) own.push_back(all[i]);
  return own;
}

std::vector<Ints> BatchOrder::in_batches(const Ints& examples, int64_t size) const {
  std::vector<Ints> batches;
  for (int64_t begin = 0; begin < usable(examples); begin += size) {
    const int64_t end = std::min(begin + size, usable(examples));
    batches.emplace_back(examples.begin() + begin, examples.begin() + end);
  }
  return batches;
}

Ints BatchOrder::shuffled(Ints examples, int64_t round) const {
  std::seed_seq seeds{int64_t{options_.seed}, round};
  if (options_.shuffle) std::ranges::shuffle(examples, std::mt19937_64(seeds));
  return examples;
}

}  // namespace plait::cli
