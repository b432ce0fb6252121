#include "generation/sampler.h"

#include <algorithm>
#include <cmath>

#include "plait/op/check.h"

namespace plait {

Sampler::Sampler(const GenerateOptions& options)
    : temperature_(options.temperature.value_or(options.top_k || options.top_p ? 1 : 0)),
      top_k_(options.top_k.value_or(INT64_MAX)),
      top_p_(options.top_p.value_or(1)),
      random_(options.seed ? *options.seed : std::random_device()()) {
  require(temperature_ >= 0 && std::isfinite(temperature_), "temperature must be 0 or more, got {}",
          temperature_);
  require(top_k_ > 0, "top_k must be 1 or more, got {}", top_k_);
  require(top_p_ > 0 && top_p_ <= 1, "top_p must be above 0 and at most 1, got {}", top_p_);
}

// They come sorted. Ties go by id, so that a seed means the same with any standard library.
void Sampler::keep_likeliest(int64_t count) {
  const auto end = candidates_.begin() + std::min(count, std::ssize(candidates_));
  std::ranges::partial_sort(candidates_, end, [](const Candidate& a, const Candidate& b) {
    return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
  });
  candidates_.erase(end, candidates_.end());
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  return total;
}

int64_t Sampler::choose(std::span<const float> logits) {
  int64_t best = 0;
  for (int64_t id = 0; id < std::ssize(logits); ++id) {
    if (logits[id] <= logits[best]) continue;
    best = id;
    if (std::isnan(logits[id])) break;
  }
  require(std::isfinite(logits[best]), "the model gave a logit of {}", logits[best]);
  if (temperature_ == 0) return best;

  candidates_.clear();
  for (int64_t id = 0; id < std::ssize(logits); ++id) {
    const float weight = std::exp(static_cast<float>((logits[id] - logits[best]) / temperature_));
    if (weight > 0) candidates_.push_back({weight, id});
  }
  if (top_k_ < std::ssize(candidates_)) keep_likeliest(top_k_);
  double total = total_weight();
  if (top_p_ < 1) {
    // Tokens below this weight cannot make up 1 - top_p between them, so they need no sorting.
    const double least = (1 - top_p_) * total / static_cast<double>(candidates_.size());
    std::erase_if(candidates_, [&](const Candidate& each) { return each.weight < least; });
    keep_likeliest(INT64_MAX);
    size_t count = 0;
    double kept = 0;
    while (count < candidates_.size() && kept < top_p_ * total) kept += candidates_[count++].weight;
    candidates_.resize(count);
    total = kept;
  }
  double left = static_cast<double>(random_() >> 11) * 0x1p-53 * total;
  for (const Candidate& candidate : candidates_) {
    left -= candidate.weight;
    if (left < 0) return candidate.id;
  }
  return best;
}

}  // namespace plait
