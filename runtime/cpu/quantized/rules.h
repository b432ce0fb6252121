// What keeps tensors 8-bit between the products.
#pragma once

#include "runtime/cpu/rules.h"

namespace plait::cpu {

void add_integer_epilogues(Rules& rules);
void add_quantized_movement(Rules& rules);
void add_lookups(Rules& rules);
void add_dequantized_sums(Rules& rules);
/// It comes after add_elementwise.
void add_quantized_elementwise(Rules& rules);

}  // namespace plait::cpu
