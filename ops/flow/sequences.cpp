// Sequences. One that is made from another shares its items, so no op here copies an item twice.
#include "ir/storage.h"
#include "ops/flow/bodies.h"
#include "ops/flow/families.h"
#include "ops/flow/stacking.h"
#include "ops/op_kit.h"
#include "ops/tensor/indices.h"

namespace plait {
namespace {

Fact sequence_of(const Type& item) {
  return Type{item.dtype, item.shape, Kind::Sequence, false, item.key};
}

Fact item_of(const Type& sequence) {
  const Kind kind = sequence.key == DType::Undefined ? Kind::Tensor : Kind::Map;
  return Type{sequence.dtype, sequence.shape, kind, false, sequence.key};
}

// A position from the start. Insertion may also be at the end.
int64_t position_in(const KernelContext& c, int input, bool inserts) {
  const int64_t length = std::ssize(c.input(0).items());
  const int64_t last = inserts ? length : length - 1;
  const int64_t position = c.has_input(input) ? c.ints(input).at(0) : last;
  require(position >= -length && position <= last,
          "position {} is out of range for a sequence of {} items", position, length);
  return from_start(position, length);
}

void empty_shape(ShapeContext& c) {
  c.output() = sequence_of({c.attrs()[attr::dtype]});
  c.output().elements.emplace();
}

void empty_kernel(KernelContext& c) {
  c.set_output(0, Tensor::sequence(c.attrs()[attr::dtype], {}));
}

void construct_shape(ShapeContext& c) {
  Fact item = c.input(0);
  for (int i = 1; i < c.input_count(); ++i) item = join(item, c.input(i));
  c.output() = sequence_of(item);
}

void construct_kernel(KernelContext& c) {
  std::vector<Tensor> items;
  for (int i = 0; i < c.input_count(); ++i) items.push_back(c.retain(i));
  c.set_output(0, Tensor::sequence(c.input(0).dtype(), std::move(items)));
}

void insert_shape(ShapeContext& c) {
  const Type &sequence = c.input(0), &item = c.input(1);
  require(may_agree(item_of(sequence), item), "cannot insert {} into {}", item, sequence);
  if (c.has_input(2)) require_one_element(c, 2, "position");
  c.output() =
      sequence_of(is_empty_sequence(c.input(0)) ? c.input(1) : join(item_of(sequence), c.input(1)));
}

// Starts the output as input 0, and returns its items. The executor has done so already if nothing
// else needs that input, which is what lets a loop append in constant time.
std::vector<Tensor>& items_to_edit(KernelContext& c) {
  const Tensor& sequence = c.input(0);
  if (c.output().raw() != sequence.raw()) {
    std::vector<Tensor> items;
    items.reserve(sequence.items().size() + 1);
    for (const Tensor& item : sequence.items()) items.push_back(owning(item));
    c.set_output(0, Tensor::sequence(sequence.dtype(), std::move(items)));
  }
  return const_cast<std::vector<Tensor>&>(c.output().items());
}

void insert_kernel(KernelContext& c) {
  const int64_t position = position_in(c, 2, true);
  std::vector<Tensor>& items = items_to_edit(c);
  items.insert(items.begin() + position, c.retain(1));
}

void erase_shape(ShapeContext& c) {
  if (c.has_input(1)) require_one_element(c, 1, "position");
  c.output() = c.input(0);
}

void erase_kernel(KernelContext& c) {
  const int64_t position = position_in(c, 1, false);
  std::vector<Tensor>& items = items_to_edit(c);
  items.erase(items.begin() + position);
}

void at_shape(ShapeContext& c) {
  require_one_element(c, 1, "position");
  c.output() = item_of(c.input(0));
}

void at_kernel(KernelContext& c) {
  c.set_output(0, c.input(0).items()[position_in(c, 1, false)]);
}

void length_shape(ShapeContext& c) {
  c.set_shape(0, {});
}

void length_kernel(KernelContext& c) {
  *c.output().data<int64_t>() = std::ssize(c.input(0).items());
}

void split_shape(ShapeContext& c) {
  c.output() = sequence_of({c.dtype(0)});
  Dims shape = c.shape(0);
  const auto size = shape.begin() + normalize_axis(c.attrs()[attr::axis], c.rank(0));
  if (c.has_input(1)) {
    *size = Dim::unknown();
  } else if (c.attrs()[attr::keepdims]) {
    *size = 1;
  } else {
    shape.erase(size);
  }
  c.set_shape(0, std::move(shape));
}

// A scalar is the size of every part but the last, which has what is left.
Ints part_sizes(const Tensor& given, int64_t total) {
  require(given.rank() <= 1, "sizes needs to be a scalar or a vector, got {}", given);
  Ints sizes = to_ints(given);
  if (given.rank() == 0) {
    const int64_t size = sizes[0];
    require(size > 0, "the size of a part needs to be positive, got {}", size);
    sizes.assign(total / size, size);
    if (total % size != 0) sizes.push_back(total % size);
  }
  int64_t left = total;
  for (const int64_t size : sizes) left = size >= 0 && size <= left ? left - size : -1;
  require(left == 0, "sizes {} need to add up to {}", sizes, total);
  return sizes;
}

void split_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const int axis = normalize_axis(c.attrs()[attr::axis], x.rank());
  const bool keeps_axis = c.has_input(1) || c.attrs()[attr::keepdims];
  const Tensor sizes = c.has_input(1) ? c.input(1) : Tensor::scalar<int64_t>(1);
  std::vector<Tensor> items;
  int64_t offset = 0;
  for (const int64_t size : part_sizes(sizes, x.shape()[axis])) {
    items.push_back(keeps_axis ? part_along(x, axis, offset, size) : slice_at(x, axis, offset));
    offset += size;
  }
  c.set_output(0, Tensor::sequence(x.dtype(), std::move(items)));
}

void concat_shape(ShapeContext& c) {
  const int64_t axis = c.attrs()[attr::axis];
  c.output() = item_of(c.input(0));
  if (c.attrs()[attr::new_axis]) {
    c.output() = stacked_fact(c.output(), Dim::unknown(), axis);
  } else if (c.output().shape) {
    (*c.output().shape)[normalize_axis(axis, c.rank(0))] = Dim::unknown();
  }
}

void concat_kernel(KernelContext& c) {
  const std::vector<Tensor>& items = c.input(0).items();
  require(!items.empty(), "cannot join the items of an empty sequence");
  const int64_t axis = c.attrs()[attr::axis];
  c.set_output(0, c.attrs()[attr::new_axis] ? stack(items, axis) : concatenate(items, axis));
}

// The body gets an item of each sequence, and any other input whole.
std::vector<Fact> map_arguments(const ShapeContext& c, std::string_view /*body*/) {
  std::vector<Fact> facts = input_facts(c, 0, c.input_count());
  for (Fact& fact : facts) {
    if (fact.kind == Kind::Sequence) fact = item_of(fact);
  }
  return facts;
}

int map_output_count(const ShapeContext& c) {
  return static_cast<int>(c.attrs()[attr::body].outputs.size());
}

void map_shape(ShapeContext& c) {
  const Type& first = c.input(0);
  require(first.kind == Kind::Sequence || first.dtype == DType::Undefined,
          "the first input needs to be a sequence, got {}", first);
  const std::vector<Fact> items =
      body_outputs(c, attr::body, map_arguments(c, attr::body), Faults::Defer);
  require(c.output_count() <= std::ssize(items), "needs {} outputs, but the body gives {}",
          c.output_count(), items.size());
  for (int i = 0; i < c.output_count(); ++i) {
    const Type& item = items[i];
    require(items[i].is_tensor(), "the body needs to give tensors, got {}", item);
    c.output(i) = sequence_of(item);
  }
}

void map_kernel(KernelContext& c) {
  const Graph& body = c.attrs()[attr::body];
  const size_t length = c.input(0).items().size();
  for (int i = 1; i < c.input_count(); ++i) {
    if (c.input(i).kind() != Kind::Sequence) continue;
    require(c.input(i).items().size() == length, "the sequences need one length, got {} and {}",
            length, c.input(i).items().size());
  }
  std::vector<std::vector<Tensor>> results(c.output_count());
  for (size_t position = 0; position < length; ++position) {
    std::vector<Tensor> values;
    for (int i = 0; i < c.input_count(); ++i) {
      const Tensor& input = c.input(i);
      values.push_back(input.kind() == Kind::Sequence ? input.items()[position] : input);
    }
    values = host_of(c).run_body(attr::body, std::move(values));
    for (int i = 0; i < c.output_count(); ++i) results[i].push_back(owning(values[i]));
  }
  for (int i = 0; i < c.output_count(); ++i) {
    const DType dtype = length > 0 ? results[i][0].dtype() : body.fact(body.outputs[i].value).dtype;
    c.set_output(i, Tensor::sequence(dtype, std::move(results[i])));
  }
}

}  // namespace

void register_sequence_ops(OpRegistry& r) {
  const auto define = [&](OpHandle name, const ShapeRule& shape, const Kernel& kernel) -> OpDef& {
    return r.define(name).shape(shape).kernel(kernel).with(Trait::MakesOutputs);
  };
  define(op::SequenceEmpty, empty_shape, empty_kernel);
  define(op::SequenceConstruct, construct_shape, construct_kernel);
  define(op::SequenceInsert, insert_shape, insert_kernel).with(Trait::UpdatesFirstInput);
  define(op::SequenceErase, erase_shape, erase_kernel).with(Trait::UpdatesFirstInput);
  define(op::SequenceAt, at_shape, at_kernel);
  define(op::SplitToSequence, split_shape, split_kernel);
  define(op::ConcatFromSequence, concat_shape, concat_kernel);
  r.define(op::SequenceLength).shape(length_shape).kernel(length_kernel);
  as_op(r.define(op::SequenceMap))
      .bodies(map_arguments)
      .output_count(map_output_count)
      .shape(map_shape)
      .kernel(map_kernel)
      .with(Trait::MakesOutputs);
}

}  // namespace plait
