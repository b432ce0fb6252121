#include "runtime/session/growing_cache.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/axes.h"
#include "ir/kernel_context.h"
#include "ir/storage.h"
#include "patterns/patterns.h"
#include "plait/op/shape_context.h"
#include "runtime/op_handles.h"

namespace plait {
namespace {

// Every stored cache has a buffer of this size, so a tensor's own size tells how much room it has.
size_t capacity_for(size_t bytes) {
  return std::bit_ceil(bytes);
}

Tensor with_room(DType dtype, Shape shape) {
  const size_t bytes = Tensor::borrow(dtype, shape, nullptr).bytes();
  const std::shared_ptr<void> memory = allocate(capacity_for(bytes));
  return Tensor::borrow(dtype, std::move(shape), memory.get(), memory);
}

void append_shape(ShapeContext& c) {
  Dims shape = c.shape(0);
  const Dims& more = c.shape(1);
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    require(may_equal(shape[axis], more[axis]),
            "a cache of shape {} cannot take {} (the growing axis is shown first)", c.shape(0),
            more);
    shape[axis] = unify(shape[axis], more[axis]);
  }
  shape[0] = shape[0] + more[0];
  c.set_shape(0, std::move(shape));
}

// The past stays as it is, so a run that fails later loses nothing.
void append_kernel(KernelContext& c) {
  const Tensor &past = c.input(0), &more = c.input(1);
  Shape shape = past.shape();
  shape[0] += more.dim(0);
  Tensor whole;
  if (past.bytes() + more.bytes() <= capacity_for(past.bytes())) {
    // A result without an owner would be copied.
    whole = Tensor::borrow(past.dtype(), shape, past.raw(), std::make_shared<char>());
  } else {
    whole = with_room(past.dtype(), shape);
    std::memcpy(whole.raw(), past.raw(), past.bytes());
  }
  if (more.size() > 0)
    std::memcpy(static_cast<std::byte*>(whole.raw()) + past.bytes(), more.raw(), more.bytes());
  c.set_output(0, std::move(whole));
}

const Op& append_op() {
  static const Op op =
      Op(op::AppendToCache).shape(append_shape).kernel(append_kernel).with(Trait::MakesOutputs);
  return op;
}

// The permutations that bring an axis to the front, and back to its place.
Ints axis_to_front(int rank, int axis) {
  Ints order = first_axes(rank);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  return order;
}

Ints front_to_axis(int rank, int axis) {
  Ints order = first_axes(rank);
  std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
  return order;
}

// Swaps the first two of the three dimensions that the bytes are seen in.
void swap_leading(const Tensor& from, int64_t rows, int64_t columns, Tensor& to) {
  if (from.size() == 0) return;
  const size_t run = from.bytes() / rows / columns;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      std::memcpy(static_cast<std::byte*>(to.raw()) + (j * rows + i) * run,
                  static_cast<const std::byte*>(from.raw()) + (i * columns + j) * run, run);
    }
  }
}

// The node that makes the output, if it is Concat(the input, something else).
const Node* growth_of(const Graph& graph, const Feedback& feedback) {
  const ValueId past = graph.find(feedback.input);
  const int producer = graph.values[graph.find(feedback.output)].producer;
  // An input that is also returned under its own name has to keep its own form.
  const bool is_returned = std::ranges::count(graph.outputs, feedback.input, &Graph::Output::name);
  if (producer == kNoNode || is_returned) return nullptr;
  const Node& node = graph.nodes[producer];
  if (!node.op->is(op::Concat) || node.inputs.size() != 2 || node.inputs[0] != past) return nullptr;
  const auto is_plain = [&](ValueId value) {
    return graph.fact(value).shape && graph.fact(value).dtype != DType::String;
  };
  return !feedback.has_default && std::ranges::all_of(node.inputs, is_plain) ? &node : nullptr;
}

// An op such as Attention hides its Concat.
Graph with_concats_shown(Graph graph, const std::vector<Feedback>& feedbacks,
                         const Strings& disabled) {
  const auto reads_past = [&](const Value& input) {
    return input && std::ranges::count(feedbacks, input.name(), &Feedback::input);
  };
  const auto hides_concat = [&](const NodeRef& node) {
    return !op_of(node).reference_kernel && node.output_count() > 1 &&
           std::ranges::any_of(node.inputs(), reads_past);
  };
  return simplify(rewrite(std::move(graph), {decomposing_pattern(hides_concat)}, {}), disabled);
}

}  // namespace

Graph with_growing_caches(Graph original, std::vector<Feedback>& feedbacks,
                          const Strings& disabled) {
  const Graph graph = with_concats_shown(std::move(original), feedbacks, disabled);
  Builder b;
  Replay replay(graph, b);
  struct Cache {
    const Feedback* feedback;
    Value stored;
  };
  std::unordered_map<const Node*, Cache> caches;
  for (const auto& [id, fallback] : graph.inputs) {
    const ValueInfo& input = graph.values[id];
    const auto feedback = std::ranges::find(feedbacks, input.name, &Feedback::input);
    const Node* concat = feedback == feedbacks.end() ? nullptr : growth_of(graph, *feedback);
    if (!concat) {
      replay.bind(id, Scope::of(b).add_input(input.name, input.fact, fallback));
      continue;
    }
    const int rank = static_cast<int>(input.fact.shape->size());
    const int axis = normalize_axis(concat->attrs[attr::axis], rank);
    feedback->growing_axis = axis;
    const Value stored = b.input(input.name, input.fact.dtype,
                                 permuted(*input.fact.shape, axis_to_front(rank, axis)));
    replay.bind(id, b.transpose(stored, front_to_axis(rank, axis)));
    caches.emplace(concat, Cache{&*feedback, stored});
  }
  replay.declare_inputs_and_weights();

  std::unordered_map<std::string, Value> stored_outputs;
  for (const Node& node : graph.nodes) {
    const auto cache = caches.find(&node);
    if (cache == caches.end()) {
      replay.copy(node);
      continue;
    }
    const auto& [feedback, stored] = cache->second;
    const int rank = stored.rank(), axis = *feedback->growing_axis;
    const Value more = b.transpose(replay[node.inputs[1]], axis_to_front(rank, axis));
    const Value whole = Scope::of(b).add(append_op(), {stored, more}, {}, {.name = node.name});
    replay.bind(node.outputs[0], b.transpose(whole, front_to_axis(rank, axis)));
    stored_outputs.emplace(feedback->output, whole);
  }
  for (const Graph::Output& output : graph.outputs) {
    const auto stored = stored_outputs.find(output.name);
    Scope::of(b).add_output(output.name,
                            stored == stored_outputs.end() ? replay[output.value] : stored->second);
  }
  return finish(b);
}

Tensor to_stored(const Tensor& cache, int axis) {
  Tensor stored =
      with_room(cache.dtype(), permuted(cache.shape(), axis_to_front(cache.rank(), axis)));
  swap_leading(cache, product(std::span(cache.shape()).first(axis)), cache.dim(axis), stored);
  return stored;
}

Tensor from_stored(const Tensor& stored, int axis) {
  Tensor cache = Tensor::uninitialized(
      stored.dtype(), permuted(stored.shape(), front_to_axis(stored.rank(), axis)));
  swap_leading(stored, stored.dim(0), product(std::span(cache.shape()).first(axis)), cache);
  return cache;
}

}  // namespace plait
