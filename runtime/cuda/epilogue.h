// A product's epilogue, where a library's kernel takes only part of it.
#pragma once

#include "patterns/fusion/map_program.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {

constexpr const char* kSplitEpilogue = "split-epilogue";

/// An empty Tensor if the input is absent.
Tensor optional_input(const KernelContext& c, int input);

/// What kind of activation a product has, where Relu is not taken for the clamp that it is.
MapOp activation_kind(const Attributes& attrs);

/// Applies the node's whole epilogue to its output, in a pass of its own.
void apply_epilogue(KernelContext& c);

/// The product without its activation, followed by that as an element-wise node, which may then
/// join a chain. With `addends_too`, the bias and the residual go there as well.
Replacement split_epilogue(Builder& b, const NodeRef& product, bool addends_too);

}  // namespace plait::cuda
