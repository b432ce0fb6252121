// Low-rank adapters on the matrices of MatMul, Gemm and MatMulNBits nodes.
#pragma once

#include <string>
#include <vector>

#include "plait/trainer.h"
#include "training/weights.h"

namespace plait {

/// The matrix acts as itself plus scale * B A, with A [rank, inputs] and B [outputs, rank].
struct Adapter {
  std::string matrix;
  /// What the names of A and B start with: the matrix's, unless an earlier adapter has that.
  std::string name;
  /// Whether the matrix is stored as [inputs, outputs], and so takes the transpose of that product.
  bool inputs_first;
  /// Such a matrix cannot take the sum, so the adapter stays beside each product with it.
  bool is_quantized;
  DType dtype;
  int64_t inputs, outputs, rank;
  double scale;

  std::string a_name() const { return name + ".lora_A"; }
  std::string b_name() const { return name + ".lora_B"; }
};

/// Throws if a target matches nothing.
std::vector<Adapter> choose_adapters(const Graph& graph, const LoRA& lora);

/// The graph with each adapter's A and B as new weights. A is random and B is zero, so that the
/// results are the same as before.
Graph with_adapters(const Graph& graph, const std::vector<Adapter>& adapters, uint64_t seed);

/// The graph with these tensors for its weights, and with the adapters, whose A and B are among
/// them: added to their matrices, or else beside those.
Graph with_trained_weights(const Graph& graph, TensorMap tensors,
                           const std::vector<Adapter>& adapters);

}  // namespace plait
