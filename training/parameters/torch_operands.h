// Which argument of a PyTorch call an input of one of its ONNX nodes stands for.
#pragma once

#include <optional>

#include "training/parameters/torch_program.h"

namespace plait::torch {

/// How the exporter lays an argument out for the node.
enum class Layout { AsItIs, Transposed, AlongChannels };

struct Operand {
  /// A reference, a literal, or empty for a constant of the exporter's own.
  std::string argument;
  Layout layout = Layout::AsItIs;
};

/// Nothing if the function is one whose translation is not known here.
std::optional<Operand> operand_of(const Call& call, const Node& node, size_t input);

/// Whether the node is a convolution or Gemm that a batch normalisation was folded into.
bool has_folded_batch_norm(const Call& call, const Node& node);

}  // namespace plait::torch
