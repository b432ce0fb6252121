// Einsum, as transposes, sums and matrix products.
#include <algorithm>
#include <cctype>
#include <iterator>

#include "ops/math/families.h"

namespace plait {
namespace {

/// A label for each axis: a letter, or for the axes under an ellipsis ..., -2, -1.
using Labels = Ints;

bool contains(const Labels& labels, int64_t label) {
  return std::ranges::find(labels, label) != labels.end();
}

int64_t position(const Labels& labels, int64_t label) {
  return std::ranges::find(labels, label) - labels.begin();
}

Labels within(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int64_t label) { return !contains(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int64_t label) { return contains(others, label); });
  return labels;
}

Labels joined(Labels labels, const Labels& more) {
  labels.insert(labels.end(), more.begin(), more.end());
  return labels;
}

// Parsing

constexpr std::string_view kEllipsis = "...";

int letter_count(std::string_view text) {
  return static_cast<int>(std::ranges::count_if(text, [](char c) { return c != '.'; }));
}

/// `hidden` is the number of axes that an ellipsis stands for.
Labels parse_labels(std::string_view text, int hidden) {
  const size_t ellipsis = text.find(kEllipsis);
  Labels labels;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == ellipsis) {
      for (int label = -hidden; label < 0; ++label) labels.push_back(label);
      i += kEllipsis.size() - 1;
    } else {
      require(std::isalpha(static_cast<unsigned char>(text[i])) != 0,
              "'{}' in the equation may hold only letters and one ellipsis", text);
      labels.push_back(text[i]);
    }
  }
  return labels;
}

struct Equation {
  std::vector<Labels> inputs;
  Labels output;
};

Equation parse_equation(std::string text, const std::vector<Value>& operands) {
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view terms = std::string_view(text).substr(0, arrow);
  const int64_t term_count = std::ranges::count(terms, ',') + 1;
  require(term_count == std::ssize(operands), "the equation '{}' needs {} inputs, got {}", text,
          term_count, operands.size());

  Equation equation;
  Labels all;
  int most_hidden = 0;
  for (const Value& operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const int hidden = operand.rank() - letter_count(term);
    equation.inputs.push_back(parse_labels(term, hidden));
    require(std::ssize(equation.inputs.back()) == operand.rank(),
            "'{}' in the equation does not fit shape {}", term, operand.shape());
    all = joined(std::move(all), equation.inputs.back());
    most_hidden = std::max(most_hidden, hidden);
  }

  if (arrow == std::string::npos) {
    // The ellipsis, then the letters that appear once, in alphabetical order.
    equation.output = parse_labels(kEllipsis, most_hidden);
    for (int64_t letter = 'A'; letter <= 'z'; ++letter)
      if (std::ranges::count(all, letter) == 1) equation.output.push_back(letter);
    return equation;
  }
  equation.output = parse_labels(std::string_view(text).substr(arrow + 2), most_hidden);
  for (int64_t label : equation.output) {
    require(contains(all, label) && std::ranges::count(equation.output, label) == 1,
            "in '{}', each letter of the output must appear once, and in an input", text);
  }
  return equation;
}

// Evaluation

struct Term {
  Value value;
  Labels labels;

  Ints axes(const Labels& some) const {
    Ints result;
    for (int64_t label : some) result.push_back(position(labels, label));
    return result;
  }
  Dims sizes(const Labels& some) const {
    Dims result;
    for (int64_t axis : axes(some)) result.push_back(value.dim(axis));
    return result;
  }
};

/// Takes diagonals until no label appears twice.
Term without_repeats(Builder& b, Term term) {
  for (int64_t axis = std::ssize(term.labels) - 1; axis > 0; --axis) {
    const int64_t first = position(term.labels, term.labels[axis]);
    if (first == axis) continue;
    const Dim size = term.value.dim(first);
    require(may_equal(size, term.value.dim(axis)), "a diagonal needs equal sizes, got shape {}",
            term.value.shape());
    const auto indices_along = [&](int64_t along) {
      Dims shape(term.labels.size(), 1);
      shape[along] = size;
      return reshape_to(b, b.range(0, size, 1), shape);
    };
    const Value rows = indices_along(first);
    const Value diagonal = b.where(b.equal(rows, indices_along(axis)), term.value, 0);
    term.value = b.reduce_sum(diagonal, Ints{axis}, {.keepdims = false});
    term.labels.erase(term.labels.begin() + axis);
  }
  return term;
}

/// Sums over the axes whose labels are not needed.
Term keep_only(Builder& b, const Term& term, const Labels& needed) {
  const Labels summed = without(term.labels, needed);
  if (summed.empty()) return term;
  return {b.reduce_sum(term.value, term.axes(summed), {.keepdims = false}),
          within(term.labels, needed)};
}

/// The term with its axes in that order, and a new axis of size 1 for each label that it lacks.
Value arranged(Builder& b, const Term& term, const Labels& order) {
  const Ints permutation = term.axes(within(order, term.labels));
  const Value value =
      std::ranges::is_sorted(permutation) ? term.value : b.transpose(term.value, permutation);
  const Ints missing = Term{{}, order}.axes(without(order, term.labels));
  return missing.empty() ? value : b.unsqueeze(value, missing);
}

/// The term as a batch of matrices. `inner_sizes` are what its axes `inner` broadcast to.
Value as_matrices(Builder& b, Term term, const Labels& batch, const Labels& rows,
                  const Labels& columns, const Labels& inner, const Dims& inner_sizes) {
  if (term.sizes(inner) != inner_sizes) {
    Dims shape = term.value.shape();
    for (size_t i = 0; i < inner.size(); ++i)
      shape[position(term.labels, inner[i])] = inner_sizes[i];
    term.value = b.expand(term.value, shape);
  }
  const Value ordered = arranged(b, term, joined(joined(batch, rows), columns));
  if (rows.size() == 1 && columns.size() == 1) return ordered;
  Dims shape = term.sizes(batch);
  shape.push_back(product(term.sizes(rows)));
  shape.push_back(product(term.sizes(columns)));
  return reshape_to(b, ordered, shape);
}

/// Multiplies two terms, and sums over the labels that are not needed afterwards.
Term contract(Builder& b, Term left, Term right, const Labels& needed) {
  left = keep_only(b, left, joined(needed, right.labels));
  right = keep_only(b, right, joined(needed, left.labels));
  const Labels shared = within(left.labels, right.labels);
  const Labels batch = within(shared, needed);
  const Labels inner = without(shared, needed);
  const Labels rows = without(left.labels, shared);
  const Labels columns = without(right.labels, shared);
  if (inner.empty()) {
    const Labels labels = joined(left.labels, columns);
    const Value first = arranged(b, left, labels);
    return {b.mul(first, arranged(b, right, labels)), labels};
  }

  const Dims inner_sizes = broadcast(left.sizes(inner), right.sizes(inner));
  const Value first = as_matrices(b, left, batch, rows, inner, inner, inner_sizes);
  Value y = b.matmul(first, as_matrices(b, right, batch, inner, columns, inner, inner_sizes));
  if (rows.size() != 1 || columns.size() != 1) {
    Dims shape(y.shape().begin(), y.shape().end() - 2);
    std::ranges::copy(left.sizes(rows), std::back_inserter(shape));
    std::ranges::copy(right.sizes(columns), std::back_inserter(shape));
    y = reshape_to(b, y, shape);
  }
  return {y, joined(joined(batch, rows), columns)};
}

/// For each input, the labels of the later inputs and of the output.
std::vector<Labels> labels_needed_after(const Equation& equation) {
  std::vector<Labels> needed(equation.inputs.size(), equation.output);
  for (size_t i = needed.size() - 1; i > 0; --i)
    needed[i - 1] = joined(needed[i], without(equation.inputs[i], needed[i]));
  return needed;
}

// Contracts from left to right.
Results decompose_einsum(Builder& b, const OpCall& c) {
  const Equation equation = parse_equation(c.attrs[attr::equation], c.inputs);
  const auto term = [&](size_t i) {
    return without_repeats(b, {widen(b, c.input(i)), equation.inputs[i]});
  };
  const std::vector<Labels> needed = labels_needed_after(equation);
  Term result = term(0);
  for (size_t i = 1; i < c.inputs.size(); ++i) result = contract(b, result, term(i), needed[i]);
  const Value y = arranged(b, keep_only(b, result, equation.output), equation.output);
  return as_type(b, y, c.input(0).dtype());
}

}  // namespace

void register_einsum_op(OpRegistry& r) {
  r.define(op::Einsum).decompose(decompose_einsum);
}

}  // namespace plait
