// What each registered element-wise op is as a program.
#pragma once

#include <optional>

#include "patterns/fusion/map_program.h"
#include "plait/op/node.h"

namespace plait {

/// The ops that may have a program.
Strings translated_ops();
/// Its inputs are numbered as the node's, but known scalars are constants of the program. There is
/// none for strings and complex numbers, nor for most composite activations outside float32.
std::optional<MapProgram> translate(const NodeRef& node);

/// The ops that a product's epilogue may end with.
Strings activation_ops();
/// Such a node as one function of its first input, if that is float32 and any bounds are known.
std::optional<MapFunction> activation_function(const NodeRef& node);

}  // namespace plait
