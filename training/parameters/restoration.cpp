#include "training/parameters/restoration.h"

#include <algorithm>

#include "autodiff/parameters.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/convert.h"
#include "ir/notes.h"
#include "training/parameters/roles.h"
#include "training/parameters/torch_restoration.h"
#include "training/parameters/unfolding.h"
#include "training/weights.h"

namespace plait {
namespace {

// The tensor, if the node is the exporter's stand-in for a parameter. The names of values that a
// module computes start with a slash.
const Tensor* merged_parameter(const Graph& graph, const Node& node) {
  if (!node.op->is(op::Identity)) return nullptr;
  const std::string& name = graph.values[node.outputs[0]].name;
  const bool is_output = std::ranges::count(graph.outputs, name, &Graph::Output::name) > 0;
  if (name.empty() || name.starts_with('/') || is_output) return nullptr;
  const Tensor* tensor = stored_tensor(graph, node.inputs[0]);
  return tensor && is_float(tensor->dtype()) ? tensor : nullptr;
}

bool may_be_parameter(const Tensor& tensor) {
  return is_float(tensor.dtype()) && tensor.rank() > 0;
}

// The tensor, if the node is a Constant that a file has named.
const Tensor* constant_parameter(const Graph& graph, const Node& node) {
  if (!node.op->is(op::Constant) || graph.values[node.outputs[0]].name.empty()) return nullptr;
  const Tensor& tensor = node.attrs[attr::value];
  return may_be_parameter(tensor) ? &tensor : nullptr;
}

// The float matrices that nodes of an op have as that input.
std::set<ValueId> matrices_of(const Graph& graph, OpHandle op, size_t input) {
  std::set<ValueId> matrices;
  for (const Node& node : graph.nodes) {
    const Tensor* tensor = node.op->is(op) ? stored_tensor(graph, node.inputs[input]) : nullptr;
    if (tensor && tensor->rank() == 2 && is_float(tensor->dtype()) && !is_uniform(*tensor)) {
      matrices.insert(node.inputs[input]);
    }
  }
  return matrices;
}

// A head that shares the embedding's table is exported as a transposed copy of it.
std::map<ValueId, ValueId> tables_of_heads(const Graph& graph) {
  std::map<ValueId, ValueId> tables;
  const std::set<ValueId> heads = matrices_of(graph, op::MatMul, 1);
  for (const ValueId table : matrices_of(graph, op::Gather, 0)) {
    const Tensor& rows = *stored_tensor(graph, table);
    for (const ValueId head : heads) {
      const Tensor& columns = *stored_tensor(graph, head);
      const bool may_be_copy = columns.shape() == Shape{rows.dim(1), rows.dim(0)} &&
                               head != table && !tables.contains(table);
      if (may_be_copy && identical(transposed(rows), columns)) tables.emplace(head, table);
    }
  }
  return tables;
}

Restoration restore_by_role(const Graph& file) {
  Restoration restored{file};
  const std::map<ValueId, ValueId> tables = tables_of_heads(file);
  const std::set<ValueId> constants = constants_by_role(file);
  if (tables.empty() && constants.empty()) return restored;

  const auto name_of = [&](ValueId value) { return file.values[value].name; };
  Notes notes{.graph = {{std::string(note::kRestored), "1"}}};
  for (const ValueId value : stored_values(file)) {
    const bool is_head = tables.contains(value);
    restored.copies[name_of(value)] = {name_of(is_head ? tables.at(value) : value), is_head};
    if (constants.contains(value)) notes.weights[name_of(value)].emplace(note::kRole, "constant");
  }
  Builder b;
  Replay replay(file, b);
  for (const auto& [head, table] : tables) replay.bind(head, scalar(b, 0, DType::Float32));
  replay.declare_inputs_and_weights();
  for (const auto& [head, table] : tables) {
    replay.bind(head, b.transpose(replay[table]));
    notes.weights[name_of(table)][std::string(note::kAliases)] += name_of(head) + '\n';
  }
  restored.graph = copy_the_rest(replay, file);
  restored.graph.metadata.notes = std::make_shared<const Notes>(std::move(notes));
  return restored;
}

}  // namespace

Graph with_nodes_as_weights(const Graph& graph) {
  const auto is_parameter = [&](ValueId value) {
    return may_be_parameter(*stored_tensor(graph, value));
  };
  const bool has_parameters = std::ranges::any_of(stored_values(graph), is_parameter);
  if (has_parameters && graph.metadata.producer != "pytorch") return graph;
  const auto parameter_of = has_parameters ? merged_parameter : constant_parameter;
  Replay replay(graph, Builder());
  replay.declare_inputs_and_weights();
  for (const Node& node : graph.nodes) {
    if (const Tensor* tensor = parameter_of(graph, node)) {
      const std::string& name = graph.values[node.outputs[0]].name;
      replay.bind(node.outputs[0], Scope::of(replay.target()).add_weight(name, *tensor));
    }
  }
  return copy_the_rest(replay, graph);
}

Restoration restore_parameters(const Graph& file) {
  const Notes* notes = file.metadata.notes.get();
  if (notes && notes->graph.contains(note::kRestored)) return {file};
  if (notes && !notes->nodes.empty()) return torch::restore(file);
  const bool is_exported = file.symbols_are_hints && file.metadata.producer != "plait";
  return is_exported || notes ? restore_by_role(file) : Restoration{file};
}

}  // namespace plait
