#pragma once

#include "ir/handles.h"
#include "plait/op/node.h"
#include "plait/op/shape_context.h"

namespace plait {

/// Throws unless each of a recurrent op's sequence_lens may be from 0 to the number of steps.
void require_lengths(const Ints& lengths, const Dim& steps);

struct GateActivation {
  std::string op;
  Attributes attrs;

  Value operator()(Builder& b, const Value& x) const;
};

/// Those of each direction in turn, for RNN, GRU or LSTM.
std::vector<GateActivation> gate_activations(OpHandle layer, const Attributes& attrs);

/// LSTM's shape rule, for weights whose last two axes are swapped.
void transposed_lstm_shape(ShapeContext& c);
/// LSTM's decomposition, with each operand that meets a matrix of weights passed through `prepare`:
/// the whole input, and each step's state.
Results decompose_lstm(Builder& b, const OpCall& c, Value (*prepare)(Builder&, const Value&));

}  // namespace plait
