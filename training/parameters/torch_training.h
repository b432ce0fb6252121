// What PyTorch does in training, and an exported graph keeps only in its notes.
#pragma once

#include "ir/graph.h"

namespace plait::torch {

/// No gradient passes a detach(), or reaches the row of an embedding's padding_idx. A batch
/// normalisation that was exported in training mode is in that mode, unless its values were lost:
/// such a one has no modes at all.
Graph as_it_trains(const Graph& graph);

/// What the file has lost of training mode, if that is `asked` for or it was exported in it, and
/// how to keep it. Empty if nothing.
std::string loss_of_training_mode(const Graph& graph, bool asked);

}  // namespace plait::torch
