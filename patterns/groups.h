// Each file of rewrites adds its own to a set.
#pragma once

#include "patterns/rewriter.h"

namespace plait {

/// Folding that makes weights take more room, as dequantising them does.
constexpr std::string_view kWidenWeights = "widen-weights";

void add_inlining_patterns(PatternSet& set);
void add_folding_patterns(PatternSet& set);
void add_layout_patterns(PatternSet& set);
void add_algebra_patterns(PatternSet& set);
void add_convolution_patterns(PatternSet& set);
void add_repeated_head_patterns(PatternSet& set);

void add_normalization_patterns(PatternSet& set);
void add_activation_patterns(PatternSet& set);
void add_attention_patterns(PatternSet& set);
void add_phase_patterns(PatternSet& set);

}  // namespace plait
