// What a matrix product or a convolution does to its sums while they are still at hand.
#pragma once

#include <string_view>

#include "patterns/fusion/map_program.h"
#include "patterns/rewriter.h"
#include "plait/op/shape_context.h"

namespace plait {

/// The first inputs of every op with an epilogue. It gives activation(product + bias + residual),
/// where the bias lies along the last axis and the residual has the result's shape.
enum ProductInput { Left, Right, Bias, Residual };

/// An op whose signature has these attributes takes an epilogue, while its result is float32.
constexpr std::string_view kEpilogueAttributes = "activation: string?, function: floats?";

MapFunction activation_of(const Attributes& attrs, std::string_view name = "function");
/// Checks the bias and residual against the result's shape, and sets it.
void finish_product_shape(ShapeContext& c, Dims shape);

/// The node's epilogue, for a back end that applies it in a pass of its own. Input 0 is the
/// product, and the others are the node's. There is none if the product is the result.
std::optional<MapProgram> epilogue_program(const NodeRef& product);

/// These take the Adds and the activation that follow a product into its epilogue.
void add_epilogue_patterns(PatternSet& set);

}  // namespace plait
