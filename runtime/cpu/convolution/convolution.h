#pragma once

#include "plait/op/node.h"

namespace plait::cpu {

/// Adds a cpu.Conv, between changes of layout. Its inputs are those of ProductInput, with constant
/// weights, and its attributes those of Conv.
Value convolve_channels_last(Builder& b, std::vector<Value> inputs, const Attributes& attrs);

}  // namespace plait::cpu
