#include "runtime/session/decoder_ports.h"

#include <algorithm>

#include "ir/op.h"
#include "ir/survey.h"
#include "plait/op/check.h"
#include "plait/op/dims.h"

namespace plait {
namespace {

// Each makes an input for `count` tokens after `past` others.
struct DerivedInput {
  std::string_view name;
  Tensor (*make)(int64_t batch, int64_t past, int64_t count);
};

Tensor positions(int64_t batch, int64_t past, int64_t count) {
  Ints values(batch * count);
  for (int64_t i = 0; i < batch * count; ++i) values[i] = past + i % count;
  return {{batch, count}, values};
}

constexpr DerivedInput kDerivedInputs[] = {
    {DecoderPorts::kMask,
     [](int64_t batch, int64_t past, int64_t count) {
       return Tensor({batch, past + count}, Ints(batch * (past + count), 1));
     }},
    {"position_ids", positions},
    {"cache_position", [](int64_t, int64_t past,
                          int64_t count) { return positions(1, past, count).reshaped({count}); }},
    {DecoderPorts::kHasPast,
     [](int64_t, int64_t past, int64_t) { return Tensor::scalar(past > 0); }},
};

const DerivedInput* derived_input(std::string_view name) {
  const auto* found = std::ranges::find(kDerivedInputs, name, &DerivedInput::name);
  return found == std::end(kDerivedInputs) ? nullptr : found;
}

bool has_output(const Graph& graph, const std::string& name) {
  return std::ranges::count(graph.outputs, name, &Graph::Output::name) > 0;
}

// past_key_values.0.key -> present.0.key, and past_0 -> present_0.
std::optional<std::string> present_of(const Graph& graph, const std::string& past) {
  for (const std::string_view prefix : {"past_key_values", "past"}) {
    if (!past.starts_with(prefix)) continue;
    const std::string present = "present" + past.substr(prefix.size());
    if (has_output(graph, present)) return present;
  }
  return std::nullopt;
}

// What the node that extends a cache makes of its last axis.
std::optional<int64_t> head_size(const Graph& graph, ValueId past) {
  for (const Node& node : graph.nodes) {
    const size_t from_end = node.inputs.end() - std::ranges::find(node.inputs, past);
    if (from_end == 0) continue;
    // Captures are a body's last inputs, in the node's order.
    for (const Graph* body : bodies_of(node)) {
      if (from_end > node.captures) break;
      if (const auto size = head_size(*body, (body->inputs.end() - from_end)->value)) return size;
    }
    int64_t heads = node.op->is(op::Concat) ? 1 : 0;
    if (node.attrs.has(attr::num_heads)) heads = node.attrs[attr::num_heads];
    if (node.attrs.has(attr::q_num_heads)) heads = node.attrs[attr::q_num_heads];
    // Without keys of their own, the queries hold them and the values.
    if (node.op->is(op::microsoft::GroupQueryAttention) && node.inputs[1] == kAbsent)
      heads += 2 * node.attrs[attr::kv_num_heads];
    const ValueId steps = node.op->is(op::Concat) ? node.inputs.back() : node.inputs[0];
    const Dims shape = graph.fact(steps).shape.value_or(Dims{});
    if (shape.size() == 4 && node.op->is(op::Attention)) heads = 1;
    if (heads > 0 && !shape.empty() && shape.back().is_constant())
      return shape.back().value() / heads;
  }
  return std::nullopt;
}

// The open sizes are the batch, the length and the size of a head, in that order.
DecoderPorts::Cache cache_of(const Graph& graph, ValueId past, std::string present) {
  const std::string& name = graph.values[past].name;
  const Type& type = graph.fact(past);
  require(type.kind == Kind::Tensor && type.shape, "the cache '{}' has no shape", name);
  DecoderPorts::Cache cache{name, std::move(present), type.dtype};
  const int rank = static_cast<int>(type.shape->size());
  for (int axis = 0; axis < rank; ++axis) {
    const Dim& dim = (*type.shape)[axis];
    std::optional<int64_t> size;
    if (dim.is_constant()) {
      size = dim.value();
    } else if (axis == (rank == 5 ? 1 : 0)) {  // Of five axes, the first has keys and values.
      cache.batch_axis = axis;
      size = 1;
    } else if (!cache.length_axis && axis >= rank - 2) {
      cache.length_axis = axis;
      size = 0;
    } else if (axis == rank - 1) {
      size = head_size(graph, past);
    }
    require(size.has_value(), "nothing says what axis {} of the cache '{}' ({}) is", axis, name,
            type);
    cache.empty_shape.push_back(*size);
  }
  return cache;
}

}  // namespace

Shape DecoderPorts::Cache::shape(int64_t batch, int64_t length) const {
  Shape sizes = empty_shape;
  if (batch_axis) sizes[*batch_axis] = batch;
  if (length_axis) sizes[*length_axis] = length;
  return sizes;
}

DecoderPorts::DecoderPorts(const Graph& graph) {
  for (const auto& [value, fallback] : graph.inputs) {
    const std::string& name = graph.values[value].name;
    if (name == kIds) {
      ids_type = graph.fact(value);
    } else if (const std::optional<std::string> present = present_of(graph, name)) {
      caches.push_back(cache_of(graph, value, *present));
    } else if (derived_input(name)) {
      derived.push_back({name, graph.fact(value)});
    } else {
      require(fallback.has_value(), "its input '{}' is no cache, mask or positions", name);
    }
  }
  require(is_integer(ids_type.dtype) && ids_type.shape && ids_type.shape->size() == 2,
          "it has no input '{}' of integers, [batch, length]", kIds);
  require(has_output(graph, kLogits), "it has no output '{}'", kLogits);
}

std::optional<DecoderPorts> DecoderPorts::with_cache(const Graph& graph) {
  try {
    DecoderPorts ports(graph);
    if (!ports.caches.empty()) return ports;
  } catch (const Error&) {
    return std::nullopt;
  }
  return std::nullopt;
}

NamedTensors DecoderPorts::feeds(int64_t batch, int64_t past, int64_t count) const {
  NamedTensors tensors;
  for (const Port& port : derived) {
    Tensor tensor = derived_input(port.name)->make(batch, past, count).astype(port.type.dtype);
    if (tensor.rank() == 0 && port.type.shape)
      tensor = tensor.reshaped(Shape(port.type.shape->size(), 1));
    tensors.set(port.name, std::move(tensor));
  }
  return tensors;
}

}  // namespace plait
