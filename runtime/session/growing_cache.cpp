#include "runtime/session/growing_cache.h"

#include <algorithm>

#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/axes.h"
#include "ir/device_memory.h"
#include "ir/kernel_context.h"
#include "ir/survey.h"
#include "ops/nn/cache_write.h"
#include "ops/nn/formulas.h"
#include "ops/tensor/strided_copy.h"
#include "patterns/patterns.h"
#include "plait/op/shape_context.h"
#include "runtime/op_handles.h"

namespace plait {
namespace {

enum Input { Stored, Steps, Starts, Length };

// Without starts, the steps are appended.
void write_shape(ShapeContext& c) {
  const Dims steps = permuted(c.shape(Steps), c.attrs()[attr::steps_order]);
  Dims shape = written_cache_shape(c, c.shape(Stored), steps, 0);
  if (!c.has_input(Starts)) {
    // The symbols are those that Concat gave, on which later nodes' sizes are built.
    std::ranges::transform(c.shape(Stored), shape, shape.begin(), unify);
    shape[0] = shape[0] + steps[0];
  }
  c.set_shape(0, std::move(shape));
}

// Copies the steps of one sample, or with a negative one those of all.
void copy_steps(const Tensor& steps, const Ints& order, int64_t sample, Tensor& whole,
                int64_t start) {
  StridedCopy copy;
  int64_t from = 0, to = 0, to_stride = 1;
  for (int axis = whole.rank() - 1; axis >= 0; --axis) {
    const int64_t size = steps.dim(static_cast<int>(order[axis]));
    const int64_t from_stride = product(std::span(steps.shape()).subspan(order[axis] + 1));
    if (axis == 1 && sample >= 0) {
      from = sample * from_stride;
      to = sample * to_stride;
    } else {
      copy.add_outer({size, from_stride, to_stride});
    }
    if (axis > 0) to_stride *= size;
  }
  copy.run(steps, from, whole, to + start * to_stride);
}

void write_kernel(KernelContext& c) {
  const Tensor &past = c.input(Stored), &steps = c.input(Steps);
  CacheBuffers own(past.is_cuda());  // for a node that is folded
  const bool is_carried =
      CacheBuffers::current() && CacheBuffers::current()->is_on_device() == past.is_cuda();
  CacheBuffers& buffers = is_carried ? *CacheBuffers::current() : own;
  const Ints& order = c.attrs()[attr::steps_order];
  const int64_t old_length = past.dim(0), count = steps.dim(static_cast<int>(order[0]));
  std::span<const int64_t> starts(&old_length, 1);
  int64_t length = old_length + count;
  if (c.has_input(Starts)) {
    starts = c.input(Starts).values<int64_t>();
    length = std::max(old_length, c.has_input(Length) ? c.input(Length).item<int64_t>() : 0);
  }
  for (const int64_t start : starts) require_steps_fit(start, count, length);
  const bool is_even = std::ranges::adjacent_find(starts, std::not_equal_to()) == starts.end();
  if (is_even && !starts.empty()) starts = starts.first(1);

  Tensor whole = buffers.lengthened(past, length);
  if (starts.size() != 1 || starts[0] > old_length || starts[0] + count < length) {
    Tensor added = steps_of(whole, old_length, length);
    fill(added, zero_of(added.dtype()));
  }
  for (int64_t sample = 0; sample < std::ssize(starts); ++sample) {
    buffers.preserve(whole, starts[sample], std::min(starts[sample] + count, old_length));
    copy_steps(steps, order, is_even ? -1 : sample, whole, starts[sample]);
  }
  c.set_output(0, std::move(whole));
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

bool has_one_reader(const Graph& graph, ValueId value) {
  int64_t readers = std::ranges::count(graph.outputs, value, &Graph::Output::value);
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i)
      readers += node.inputs[i] == value && !node.op->reads_only_shape_of(i);
  }
  return readers == 1;
}

template <class Range>
size_t position_in(const Range& values, ValueId value) {
  return std::ranges::find(values, value) - values.begin();
}

// A branch's own name for what its If captures. kAbsent if that does not.
ValueId captured_as(const Node& node, const Graph& branch, ValueId outer) {
  const size_t position = position_in(std::span(node.inputs).last(node.captures), outer);
  return position < branch.inputs.size() ? branch.inputs[position].value : kAbsent;
}

// The axis, if `present` is `past` with steps added or replaced along one; of an If, in some
// branch. Steps can be replaced in place only if nothing else reads them.
std::optional<int> growing_axis(const Graph& graph, ValueId past, ValueId present,
                                bool may_replace) {
  const int producer = graph.values[present].producer;
  const auto is_plain = [&](ValueId value) {
    return graph.fact(value).shape && fits_device(graph.fact(value).dtype);
  };
  if (past == kAbsent || producer == kNoNode || !is_plain(past) || !is_plain(present)) return {};
  const Node& node = graph.nodes[producer];
  may_replace = may_replace && has_one_reader(graph, past);
  if (node.op->is(op::If)) {
    for (const Graph* branch : bodies_of(node)) {
      const ValueId result = branch->outputs[position_in(node.outputs, present)].value;
      const auto axis =
          growing_axis(*branch, captured_as(node, *branch, past), result, may_replace);
      if (axis) return axis;
    }
    return {};
  }
  const bool appends = node.op->is(op::Concat) && node.inputs.size() == 2;
  const bool replaces = node.op->is(op::WriteCache) ||
                        (node.op->is(op::TensorScatter) && node.attrs[attr::mode] == "linear");
  if (!appends && !(replaces && may_replace)) return {};
  if (node.inputs[0] != past || !is_plain(node.inputs[1])) return {};
  return normalize_axis(node.attrs[attr::axis], std::ssize(*graph.fact(past).shape));
}

// One cache, in one graph or branch.
struct Cache {
  ValueId past, present;
  int axis;
  bool may_replace;
  /// The past and the present in stored form.
  Value stored, written = {};

  Value natural(Builder& b, const Value& x) const {
    return b.transpose(x, front_to_axis(x.rank(), axis));
  }

  Value write(Builder& b, const std::vector<Value>& inputs, const std::string& name) const {
    static const Op op =
        Op(op::WriteStoredCache).shape(write_shape).kernel(write_kernel).with(Trait::MakesOutputs);
    return Scope::of(b).add(op, inputs, {{attr::steps_order, axis_to_front(stored.rank(), axis)}},
                            {.name = name});
  }
};

// TensorScatter's positions may be of any integer type, or absent for 0.
std::vector<Value> with_starts(Builder& b, std::vector<Value> inputs) {
  inputs.resize(Starts + 1);
  inputs[Starts] = inputs[Starts] ? as_type(b, inputs[Starts], DType::Int64)
                                  : filled(b, {inputs[Steps].dim(0)}, 0, DType::Int64);
  return inputs;
}

void copy_with_caches(const Graph& graph, Replay& replay, std::vector<Cache>& caches);

// The branches read and return the caches in stored form.
void copy_branching(const Node& node, Replay& replay, std::span<Cache* const> caches) {
  const BodyCopier copy_branch = [&](Builder& b, const Graph& branch, std::vector<Value> inputs) {
    Replay inner(branch, b);
    for (size_t i = 0; i < inputs.size(); ++i) inner.bind(branch.inputs[i].value, inputs[i]);
    std::vector<Cache> own;
    for (const Cache* cache : caches) {
      const ValueId past = captured_as(node, branch, cache->past);
      if (past != kAbsent) inner.bind(past, cache->natural(b, cache->stored));
      const ValueId present = branch.outputs[position_in(node.outputs, cache->present)].value;
      own.push_back({past, present, cache->axis, cache->may_replace, cache->stored});
    }
    copy_with_caches(branch, inner, own);
    Results results = inner.outputs();
    for (size_t i = 0; i < own.size(); ++i)
      results[position_in(node.outputs, caches[i]->present)] = own[i].written;
    return results;
  };
  Builder& b = replay.target();
  const Results results = copy_node(b, node, replay[node.inputs], copy_branch);
  replay.bind_outputs(node, results);
  for (Cache* cache : caches) {
    cache->written = results[position_in(node.outputs, cache->present)];
    replay.bind(cache->present, cache->natural(b, cache->written));
  }
}

void copy_with_caches(const Graph& graph, Replay& replay, std::vector<Cache>& caches) {
  Builder& b = replay.target();
  std::unordered_map<int, std::vector<Cache*>> by_node;
  for (Cache& cache : caches) {
    if (growing_axis(graph, cache.past, cache.present, cache.may_replace) == cache.axis)
      by_node[graph.values[cache.present].producer].push_back(&cache);
  }
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const auto found = by_node.find(index);
    if (found == by_node.end()) {
      replay.copy(node);
    } else if (node.op->is(op::If)) {
      for (Cache* cache : found->second) cache->may_replace &= has_one_reader(graph, cache->past);
      copy_branching(node, replay, found->second);
    } else {
      Cache& cache = *found->second.front();
      std::vector<Value> inputs = replay[node.inputs];
      inputs[Stored] = cache.stored;
      if (node.op->is(op::TensorScatter)) inputs = with_starts(b, std::move(inputs));
      cache.written = cache.write(b, inputs, node.name);
      replay.bind(cache.present, cache.natural(b, cache.written));
    }
  }
  // A branch that does not continue a cache starts it anew.
  for (Cache& cache : caches) {
    if (cache.written) continue;
    const Value present = replay[cache.present];
    Dims empty = permuted(present.shape(), axis_to_front(present.rank(), cache.axis));
    empty[0] = 0;
    cache.written = cache.write(b, {filled(b, empty, 0, present.dtype()), present}, "");
  }
}

// An op such as Attention hides how it makes its present.
Graph with_writes_shown(Graph graph, const Strings& disabled) {
  const Strings hiding = {op::Attention, op::microsoft::Attention, op::microsoft::QAttention,
                          op::microsoft::MultiHeadAttention, op::microsoft::GroupQueryAttention};
  const auto hides = [&](const NodeRef& node) {
    return std::ranges::count(hiding, node.op_name());
  };
  return simplify(rewrite(std::move(graph), {decomposing_pattern(hides)}, {}), disabled);
}

}  // namespace

Graph with_growing_caches(Graph original, std::vector<Feedback>& feedbacks,
                          const Strings& disabled) {
  const Graph graph = with_writes_shown(std::move(original), disabled);
  Builder b;
  Replay replay(graph, b);
  std::vector<Cache> caches;
  std::unordered_map<std::string, size_t> cache_of_output;
  for (const auto& [id, fallback] : graph.inputs) {
    const ValueInfo& input = graph.values[id];
    const auto feedback = std::ranges::find(feedbacks, input.name, &Feedback::input);
    // An input that is also returned under its own name has to keep its own form.
    const bool is_carried = feedback != feedbacks.end() && !feedback->has_default &&
                            !std::ranges::count(graph.outputs, input.name, &Graph::Output::name);
    const ValueId present = is_carried ? graph.find(feedback->output) : kAbsent;
    const bool is_taken = std::ranges::count(caches, present, &Cache::present);
    const auto axis =
        is_carried && !is_taken ? growing_axis(graph, id, present, true) : std::nullopt;
    if (!axis) {
      replay.bind(id, Scope::of(b).add_input(input.name, input.fact, fallback));
      continue;
    }
    feedback->growing_axis = axis;
    const Dims& shape = *input.fact.shape;
    const Value stored =
        b.input(input.name, input.fact.dtype,
                permuted(shape, axis_to_front(static_cast<int>(shape.size()), *axis)));
    cache_of_output.emplace(feedback->output, caches.size());
    replay.bind(id, caches.emplace_back(id, present, *axis, true, stored).natural(b, stored));
  }
  replay.declare_inputs_and_weights();
  copy_with_caches(graph, replay, caches);
  for (const Graph::Output& output : graph.outputs) {
    const auto cache = cache_of_output.find(output.name);
    Scope::of(b).add_output(output.name, cache == cache_of_output.end()
                                             ? replay[output.value]
                                             : caches[cache->second].written);
  }
  return finish(b);
}

Tensor to_stored(const Tensor& cache, int axis, CacheBuffers& buffers) {
  const Ints order = axis_to_front(cache.rank(), axis);
  Tensor stored = buffers.make(cache.dtype(), permuted(cache.shape(), order));
  copy_transposed(cache, order, stored);
  return stored;
}

Tensor from_stored(const Tensor& stored, int axis) {
  const Ints order = front_to_axis(stored.rank(), axis);
  Tensor cache = Tensor::uninitialized(stored.dtype(), permuted(stored.shape(), order));
  copy_transposed(stored, order, cache);
  return cache;
}

}  // namespace plait
