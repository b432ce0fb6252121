// PopART's ops on sequences that are packed along axis 0, each with an offset and a length.
#include "builder/replay.h"
#include "ops/flow/bodies.h"
#include "ops/graphcore/families.h"
#include "ops/nn/scan_steps.h"

namespace plait {
namespace {

// A vector of offsets or lengths, as an int64 column.
Value column(Builder& b, const Value& numbers) {
  require(is_integer(numbers.dtype()), "offsets and lengths need to be integers, got {}",
          numbers.type());
  return reshape_to(b, as_type(b, numbers, DType::Int64), {product(numbers.shape()), 1});
}

// The numbers themselves, looked up in a table so that one above the limit fails the run.
Value at_most(Builder& b, const Value& numbers, const Dim& limit) {
  return b.gather(positions(b, limit + 1), b.max({numbers, 0}));
}

// x where the mask, which covers its first axes, holds.
Value where_rows(Builder& b, const Value& mask, const Value& x, const Operand& otherwise) {
  Dims shape = mask.shape();
  shape.resize(x.rank(), 1);
  return b.where(reshape_to(b, mask, shape), x, otherwise);
}

Results sequence_slice(Builder& b, const OpCall& c) {
  const Value source = c.input(0), destination = c.input(1);
  const Value lengths = column(b, c.input(2));
  const Value from = column(b, c.input(3)), to = column(b, c.input(4));
  Dims needed = source.shape();
  if (!needed.empty()) needed[0] = Dim::unknown();
  require(!needed.empty() && may_equal(destination.shape(), needed),
          "the source {} and the destination {} need rows of one shape", source.shape(),
          destination.shape());
  require(may_equal(from.dim(0), lengths.dim(0)) && may_equal(to.dim(0), lengths.dim(0)),
          "each of the {} sequences needs two offsets, got {} and {}", lengths.dim(0), from.dim(0),
          to.dim(0));

  // Each row comes from the last sequence that covers it. These count from 1, and 0 is none.
  const Value row = positions(b, destination.dim(0));
  const Value end = at_most(b, b.where(b.greater(lengths, 0), to + lengths, 0), destination.dim(0));
  const Value covers = b.logical_and(b.less_or_equal(to, row), b.less(row, end));
  const Value numbers = b.unsqueeze(positions(b, lengths.dim(0)) + 1, {1});
  const Value claims = b.pad(b.where(covers, numbers, 0), {1, 0, 0, 0});
  const Value owner = b.reduce_max(claims, {0}, {.keepdims = false});
  const Value is_copied = b.greater(owner, 0);
  const Value shift = b.gather(b.pad(b.squeeze(from - to, {1}), {1, 0}), owner);
  const Value copied = b.gather(source, b.where(is_copied, row + shift, 0));
  return where_rows(b, is_copied, copied,
                    c.attrs[attr::zeroUnused] ? Operand(0) : Operand(destination));
}

// PackedDataBlock takes (data, offsets, lengths) for each of the callback's inputs, and then the
// offsets and lengths of its results.

constexpr int64_t kInputsPerData = 3;

// Where the elements of sequences that are padded to one length lie among the packed rows.
struct PackedRows {
  PackedRows(Builder& b, const Value& offsets, const Value& lengths, const Dim& padded_length) {
    const Value steps = positions(b, padded_length);
    row = column(b, offsets) + steps;
    is_used = b.less(steps, at_most(b, column(b, lengths), padded_length));
  }

  Value row;
  Value is_used;
};

std::vector<Fact> callback_arguments(const ShapeContext& c, std::string_view /*body*/) {
  const Ints& lengths = c.attrs()[attr::maxSequenceLengths];
  require(!lengths.empty() && c.input_count() == kInputsPerData * std::ssize(lengths) + 2,
          "needs 3 inputs for each of maxSequenceLengths {} and 2 more, got {}", lengths,
          c.input_count());
  std::vector<Fact> facts;
  for (int i = 0; i < std::ssize(lengths); ++i) {
    Type type = c.input(static_cast<int>(kInputsPerData) * i);
    if (type.shape) {
      require(!type.shape->empty(), "the data cannot be a scalar");
      type.shape->front() = lengths[i];
      type.shape->insert(type.shape->begin(), c.attrs()[attr::callbackBatchSize]);
    }
    facts.emplace_back(type);
  }
  return facts;
}

void packed_data_block_shape(ShapeContext& c) {
  const Graph& callback = c.attrs()[attr::callback];
  require(callback.outputs.size() == 1, "the callback needs one output, got {}",
          callback.outputs.size());
  const int64_t batch = c.attrs()[attr::callbackBatchSize];
  require(batch >= 1, "callbackBatchSize needs to be positive, got {}", batch);
  const Fact result =
      body_outputs(c, attr::callback, callback_arguments(c, attr::callback), Faults::Raise)[0];
  c.set_dtype(0, result.dtype);
  if (!result.shape) return;
  require(result.shape->size() >= 2 && may_equal(result.shape->front(), batch),
          "the callback needs to give {} sequences, got shape {}", batch, *result.shape);
  Dims shape(result.shape->begin() + 1, result.shape->end());
  shape[0] = c.attrs()[attr::resultSize];
  c.set_shape(0, shape);

  const Dim count = product(c.shape(1));
  require(!count.is_constant() || count.value() % batch == 0,
          "{} sequences do not divide into batches of {}", count, batch);
  for (int i = 1; i < c.input_count(); ++i) {
    const bool is_data = i % kInputsPerData == 0 && i + 2 < c.input_count();
    if (!is_data) require_shape(c, i, "each list of offsets or lengths", {count});
  }
}

// The sequences, padded with zeros, as [batches, batch, length, ...].
Value unpack(Builder& b, const Value& data, const PackedRows& rows, int64_t batch) {
  const Value gathered = b.gather(data, b.where(rows.is_used, rows.row, 0));
  Dims shape = gathered.shape();
  shape.insert(shape.begin(), shape[0] / batch);
  shape[1] = batch;
  return reshape_to(b, where_rows(b, rows.is_used, gathered, 0), shape);
}

// The padding goes to one more row, which is then dropped.
Value pack(Builder& b, const Value& batches, const PackedRows& rows, int64_t size) {
  Dims shape(batches.shape().begin() + 1, batches.shape().end());
  shape[0] = rows.row.dim(0);
  const Value sequences = reshape_to(b, batches, shape);
  shape.erase(shape.begin());
  shape[0] = size + 1;
  const Value targets = b.unsqueeze(b.where(rows.is_used, rows.row, size), {2});
  const Value packed = b.scatter_nd(filled(b, shape, 0, batches.dtype()), targets, sequences);
  return slice_axis(b, packed, 0, 0, size);
}

Results packed_data_block(Builder& b, const OpCall& c) {
  Values batches;
  auto next = c.inputs.begin();
  for (const int64_t length : c.attrs[attr::maxSequenceLengths]) {
    const PackedRows rows(b, next[1], next[2], length);
    batches.push_back(unpack(b, next[0], rows, c.attrs[attr::callbackBatchSize]));
    next += kInputsPerData;
  }
  const Value result_offsets = *next++;
  const Value result_lengths = *next++;
  Values no_states;
  const Value results =
      scan_steps(b, no_states, batches, false, [&](Builder& body, Values&, Values arguments) {
        arguments.insert(arguments.end(), next, c.inputs.end());  // the captures
        return inline_graph(body, c.attrs[attr::callback], arguments)[0];
      });
  const PackedRows rows(b, result_offsets, result_lengths, results.dim(2));
  return pack(b, results, rows, c.attrs[attr::resultSize]);
}

}  // namespace

void register_graphcore_sequences(OpRegistry& r) {
  r.define(op::graphcore::SequenceSlice).decompose(sequence_slice);
  as_op(r.define(op::graphcore::PackedDataBlock))
      .bodies(callback_arguments)
      .shape(packed_data_block_shape)
      .decompose(packed_data_block);
}

}  // namespace plait
