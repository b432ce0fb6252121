// The layers whose parameters PyTorch's exporter drops, merges or rearranges as a whole.
#pragma once

#include "training/parameters/torch_members.h"

namespace plait::torch {

/// A node of the file, with the call that it is a part of.
struct Site {
  const Graph& file;
  const Program& program;
  const Node& node;
  const Call& call;

  /// Null unless the input is a weight.
  const Tensor* stored(size_t input) const;
  const std::string& name_of(size_t input) const { return file.values[node.inputs[input]].name; }
};

/// The bias of a product or convolution that the exporter left out because it was zero, or else
/// an empty Value.
Value dropped_bias(const Site& site, Members& members);

/// The weights or biases of an LSTM or GRU, from those of PyTorch's layer number `layer` of
/// `layers`. Empty if the input is another one.
Value recurrent_weights(Builder& b, const Site& site, size_t input, int layer, int layers,
                        Members& members);

/// The two layers that a convolution or Gemm with a folded batch normalisation was. The values of
/// the latter are lost, so it starts afresh, and the former takes over its effect.
struct UnfoldedBatchNorm {
  /// Nothing if the members cannot be told.
  static std::optional<UnfoldedBatchNorm> add(Builder& b, const Site& site, const Value& x,
                                              Members& members);

  Value result;
  /// The name of the BatchNormalization node.
  std::string node;
  /// It left no trace in the weights, which only one that was never trained does.
  bool is_fresh;
};

}  // namespace plait::torch
