// Undoing what the optimiser of torch.onnx.export does to a module's parameters.
#pragma once

#include "training/parameters/restoration.h"

namespace plait::torch {

/// For a graph with PyTorch's notes.
Restoration restore(const Graph& file);

}  // namespace plait::torch
