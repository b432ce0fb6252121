// The ops of the domain ai.graphcore, with the names and attributes that PopART gives them.
#pragma once

#include "ops/nn/formulas.h"

namespace plait {

/// Defines an op that is `op` of plait on the same inputs, with those attributes that `op` has too.
OpDef& define_alias(OpRegistry& r, OpHandle alias, OpHandle op);

void register_graphcore_elementwise(OpRegistry& r);
void register_graphcore_extrema(OpRegistry& r);
void register_graphcore_layers(OpRegistry& r);
void register_graphcore_losses(OpRegistry& r);
void register_graphcore_selection(OpRegistry& r);
void register_graphcore_sequences(OpRegistry& r);
void register_graphcore_splines(OpRegistry& r);
void register_graphcore_structure(OpRegistry& r);

}  // namespace plait
