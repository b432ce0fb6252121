// What a matrix product or a convolution does to its sums while they are still at hand.
#pragma once

#include <string_view>

#include "plait/op/shape_context.h"
#include "runtime/cpu/simd/map.h"

namespace plait::cpu {

/// The first inputs of the matrix products and cpu.Conv. All give activation(product + bias +
/// residual), where the bias lies along the last axis and the residual has the result's shape.
enum ProductInput { Left, Right, Bias, Residual };

/// The attributes of that, for a signature.
constexpr std::string_view kEpilogueAttributes = "activation: string?, function: floats?";

simd::MapFunction activation_of(const Attributes& attrs, std::string_view name = "function");
/// Checks the bias and residual against the result's shape, and sets it.
void finish_product_shape(ShapeContext& c, Dims shape);

}  // namespace plait::cpu
