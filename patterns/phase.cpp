// Exporters spell out a spectrum's phase with Atan(imaginary / real), which is NaN for a bin of 0.
// Such files work where a float32 FFT leaves rounding noise in that bin. Ours often leaves none.
#include "patterns/groups.h"
#include "patterns/matching.h"

namespace plait {
namespace {

// The result of the Fourier transform that the value is a part of.
std::optional<Value> spectrum_of(const Value& part) {
  for (auto node = producer(part); node; node = producer(node->input(0))) {
    if (is_any_of(*node, {op::DFT, op::STFT})) return node->output();
    if (!is_any_of(*node, {op::Gather, op::Slice, op::Split, op::Transpose, op::Reshape,
                           op::Squeeze, op::Unsqueeze, op::Cast})) {
      break;
    }
  }
  return std::nullopt;
}

// Divides 0 by 1 in such a bin, so that its phase is atan2(0, 0) = 0.
Replacement phase_of_zero(Rewriter& b, const NodeRef& atan) {
  const auto ratio = producer(atan.input(0), op::Div);
  if (!ratio) return std::nullopt;
  const Value imaginary = ratio->input(0);
  const Value real = ratio->input(1);
  const auto spectrum = spectrum_of(real);
  if (!spectrum || spectrum != spectrum_of(imaginary)) return std::nullopt;
  const Value is_zero = b.logical_and(b.equal(real, 0), b.equal(imaginary, 0));
  return b.atan(imaginary / b.where(is_zero, 1, real));
}

}  // namespace

void add_phase_patterns(PatternSet& set) {
  set.push_back({"phase-of-zero", {op::Atan}, phase_of_zero});
}

}  // namespace plait
