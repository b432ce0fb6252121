#include "training/parameters/unfolding.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include "ir/convert.h"
#include "ops/tensor/strided_copy.h"
#include "plait/op/check.h"
#include "training/parameters/torch_program.h"

namespace plait {
namespace {

using torch::is_one_of;

bool transposes(std::string_view function) {
  return is_one_of(function, {"t", "transpose", "permute", "numpy_t", "m_t"});
}

bool looks_up(std::string_view function) {
  return is_one_of(function, {"embedding", "index", "index_select", "gather"});
}

bool repeats(std::string_view function) {
  return is_one_of(function, {"expand", "expand_as", "repeat", "tile"});
}

bool reshapes(std::string_view function) {
  return is_one_of(function, {"view", "_unsafe_view", "reshape", "unsqueeze", "flatten"});
}

bool takes_a_part(std::string_view function) {
  return is_one_of(function, {"slice", "select", "narrow"});
}

std::string_view block(const Tensor& tensor, int64_t count, int64_t index) {
  const size_t bytes = tensor.bytes() / count;
  return {static_cast<const char*>(tensor.raw()) + index * bytes, bytes};
}

Value as_it_is(Builder&, const Value& x) {
  return x;
}

Fold reshaping(const Shape& shape) {
  return [=](Builder& b, const Value& x) { return b.reshape(x, shape); };
}

Fold taking(int64_t count, const Ints& chosen, const Shape& shape) {
  return [=](Builder& b, const Value& x) { return blocks_of(b, x, count, chosen, shape); };
}

// Puts a step before those that are undone already.
void undo(Unfolded& unfolded, Tensor earlier, const Fold& step) {
  unfolded.parameter = std::move(earlier);
  unfolded.fold = [step, rest = unfolded.fold](Builder& b, const Value& x) {
    return rest(b, step(b, x));
  };
}

// Blocks with the same bits are taken for copies of one.
struct DistinctBlocks {
  DistinctBlocks(const Tensor& tensor, int64_t count) {
    std::unordered_map<std::string_view, int64_t> numbers;
    for (int64_t i = 0; i < count; ++i) {
      const auto [entry, is_new] = numbers.try_emplace(block(tensor, count, i), firsts.size());
      if (is_new) firsts.push_back(i);
      of_each.push_back(entry->second);
    }
  }

  Ints firsts, of_each;
};

// The rows of a table that constant indices chose. Positions choose the first rows, in order. In
// any other case the order is lost, and a flat parameter keeps it from passing for the table.
Unfolded unfold_lookup(const Tensor& folded, bool may_be_rows) {
  if (is_uniform(folded)) {  // a table of zeros does not show which rows are the same one
    const int64_t width = folded.rank() > 0 ? folded.dim(-1) : 1;
    return {folded.reshaped({folded.size() / width, width}), reshaping(folded.shape()), false};
  }
  if (may_be_rows) {
    const int64_t width = folded.dim(-1), rows = folded.size() / width;
    const DistinctBlocks distinct(folded, rows);
    const int64_t kept = std::ssize(distinct.firsts);
    bool in_order = true;
    for (int64_t i = 0; i < rows; ++i) in_order &= distinct.of_each[i] == i % kept;
    if (in_order) {
      return {blocks_of(folded, rows, distinct.firsts, {kept, width}),
              taking(kept, distinct.of_each, folded.shape()), false};
    }
  }
  const DistinctBlocks distinct(folded, folded.size());
  const int64_t kept = std::ssize(distinct.firsts);
  return {blocks_of(folded, folded.size(), distinct.firsts, {kept}),
          taking(kept, distinct.of_each, folded.shape()), false};
}

// Along the leading axes that hold copies. In a uniform tensor, only the batch is taken to.
void undo_repeats(Unfolded& unfolded) {
  const Tensor tensor = unfolded.parameter;
  Shape shape = tensor.shape();
  int64_t copies = 1;
  for (int axis = 0; axis < (is_uniform(tensor) ? 1 : tensor.rank()) && axis + 1 < tensor.rank();
       ++axis) {
    if (DistinctBlocks(tensor, copies * shape[axis]).firsts.size() > 1) break;
    copies *= std::exchange(shape[axis], 1);
  }
  undo(unfolded, blocks_of(tensor, copies, {0}, shape),
       [whole = tensor.shape()](Builder& b, const Value& x) { return b.expand(x, whole); });
}

// A reshape of a parameter nearly always adds axes to broadcast along.
void undo_reshape(Unfolded& unfolded) {
  const Tensor tensor = unfolded.parameter;
  Shape shape = tensor.shape();
  std::erase(shape, 1);
  undo(unfolded, tensor.reshaped(shape.empty() ? Shape{1} : shape), reshaping(tensor.shape()));
}

bool undo_function(Unfolded& unfolded, std::string_view function) {
  if (function == "add") {  // The term is lost, but is nearly always that of a scale 1 + w.
    undo(unfolded, mapped(unfolded.parameter, [](double y) { return y - 1; }),
         [](Builder& b, const Value& x) { return b.add(x, 1); });
    unfolded.is_whole = false;
    return true;
  }
  struct Invertible {
    std::string_view function;
    Value (Builder::*apply)(const Operand&);
    double (*invert)(double);
  };
  constexpr Invertible kInvertibles[] = {
      {"exp", &Builder::exp, [](double y) { return std::log(y); }},
      {"neg", &Builder::neg, [](double y) { return -y; }},
      {"sigmoid", &Builder::sigmoid, [](double y) { return std::log(y / (1 - y)); }},
      {"tanh", &Builder::tanh, [](double y) { return std::atanh(y); }}};
  const auto* found = std::ranges::find(kInvertibles, function, &Invertible::function);
  if (found == std::end(kInvertibles)) return false;
  undo(unfolded, mapped(unfolded.parameter, found->invert),
       [apply = found->apply](Builder& b, const Value& x) { return (b.*apply)(x); });
  return std::ranges::all_of(to_floats(unfolded.parameter),
                             [](double x) { return std::isfinite(x); });
}

bool repeats_whole(const Tensor& parameter, const Tensor& folded) {
  const int64_t copies = folded.size() / parameter.size();
  return copies > 0 && folded.size() % parameter.size() == 0 &&
         block(folded, copies, 0) == block(parameter, 1, 0) &&
         DistinctBlocks(folded, copies).firsts.size() == 1;
}

}  // namespace

std::optional<Unfolded> unfold(const Tensor& folded, const Strings& functions) {
  if (folded.size() == 0) return std::nullopt;
  const auto any = [&](const auto& test) { return std::ranges::any_of(functions, test); };
  if (any(looks_up)) {
    const auto spoils_rows = [](std::string_view f) {
      return transposes(f) || f == "mul" || f == "div";
    };
    const std::string& last = functions.back();
    return unfold_lookup(
        folded, folded.rank() > 1 && !any(spoils_rows) && (looks_up(last) || only_moves(last)));
  }
  Unfolded unfolded{folded, as_it_is, !any(takes_a_part)};
  Strings arithmetic = functions;
  std::erase_if(arithmetic, only_moves);
  const bool is_order_known =
      arithmetic.size() < 2 || (arithmetic.size() == 2 && arithmetic[1] == functions.back());
  if (!is_order_known) return std::nullopt;
  for (auto function = arithmetic.rbegin(); function != arithmetic.rend(); ++function) {
    if (!undo_function(unfolded, *function)) return std::nullopt;
  }
  if (any(repeats)) undo_repeats(unfolded);
  if (any(reshapes)) undo_reshape(unfolded);
  if (any(transposes)) {
    const Tensor tensor = unfolded.parameter;
    if (tensor.rank() != 2) return std::nullopt;
    undo(unfolded, transposed(tensor), [](Builder& b, const Value& x) { return b.transpose(x); });
  }
  return unfolded;
}

std::optional<Fold> fold_between(const Tensor& parameter, const Tensor& folded) {
  if (identical(parameter, folded)) return as_it_is;
  if (parameter.dtype() != folded.dtype() || parameter.size() == 0) return std::nullopt;
  if (parameter.rank() == 2 && identical(transposed(parameter), folded)) {
    return [](Builder& b, const Value& x) { return b.transpose(x); };
  }
  if (repeats_whole(parameter, folded)) {
    return taking(1, Ints(folded.size() / parameter.size(), 0), folded.shape());
  }
  const int64_t size = parameter.size();
  std::unordered_map<std::string_view, int64_t> positions;
  for (int64_t i = 0; i < size; ++i) positions.try_emplace(block(parameter, size, i), i);
  Ints chosen;
  for (int64_t i = 0, next = 0; i < folded.size(); ++i) {
    const std::string_view element = block(folded, folded.size(), i);
    // Of equal elements, the one that goes on with the row.
    if (next == size || block(parameter, size, next) != element) {
      if (!positions.contains(element)) return std::nullopt;
      next = positions[element];
    }
    chosen.push_back(next++);
  }
  return taking(size, chosen, folded.shape());
}

bool only_moves(std::string_view function) {
  return transposes(function) || repeats(function) || reshapes(function) ||
         takes_a_part(function) ||
         is_one_of(function, {"alias", "clone", "contiguous", "_to_copy", "to", "type_as",
                              "squeeze", "detach"});
}

bool is_uniform(const Tensor& tensor) {
  const size_t element = size_of(tensor.dtype());
  const auto* bytes = static_cast<const char*>(tensor.raw());
  return tensor.size() < 2 || std::memcmp(bytes, bytes + element, tensor.bytes() - element) == 0;
}

Tensor transposed(const Tensor& matrix) {
  const int64_t rows = matrix.dim(0), columns = matrix.dim(1);
  Tensor result = Tensor::uninitialized(matrix.dtype(), {columns, rows});
  StridedCopy copy;
  copy.add_outer({rows, columns, 1});
  copy.add_outer({columns, 1, rows});
  copy.run(matrix, 0, result, 0);
  return result;
}

Tensor mapped(const Tensor& tensor, const std::function<double(double)>& function) {
  Floats numbers = to_floats(tensor);
  std::ranges::transform(numbers, numbers.begin(), function);
  return Tensor(tensor.shape(), numbers).astype(tensor.dtype());
}

Tensor blocks_of(const Tensor& tensor, int64_t count, const Ints& chosen, Shape shape) {
  Tensor result = Tensor::uninitialized(tensor.dtype(), std::move(shape));
  require(result.size() * count == tensor.size() * std::ssize(chosen),
          "{} blocks of {} in {} do not make {}", chosen.size(), count, tensor, result);
  auto* next = static_cast<char*>(result.raw());
  for (const int64_t index : chosen)
    next = std::ranges::copy(block(tensor, count, index), next).out;
  return result;
}

Value blocks_of(Builder& b, const Value& x, int64_t count, const Ints& chosen, const Shape& shape) {
  return b.reshape(b.gather(b.reshape(x, Ints{count, -1}), chosen), shape);
}

}  // namespace plait
