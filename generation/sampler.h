// Choosing a token by its logits.
#pragma once

#include <random>
#include <span>

#include "plait/generator.h"

namespace plait {

class Sampler {
 public:
  /// Throws if an option is out of range.
  explicit Sampler(const GenerateOptions& options);

  int64_t choose(std::span<const float> logits);

 private:
  struct Candidate {
    double weight;
    int64_t id;
  };

  void keep_likeliest(int64_t count);
  double total_weight() const;

  double temperature_;
  int64_t top_k_;
  double top_p_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;
};

}  // namespace plait
