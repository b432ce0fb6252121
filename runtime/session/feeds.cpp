#include "runtime/session/feeds.h"

#include <algorithm>
#include <map>

#include "ir/dims.h"
#include "plait/op/check.h"

namespace plait {
namespace {

bool shape_fits(const Shape& shape, const Type& type) {
  const auto fits = [](int64_t size, const Dim& dim) {
    return !dim.is_constant() || dim.value() == size;
  };
  return !type.shape || std::ranges::equal(shape, *type.shape, fits);
}

bool fits(const Tensor& feed, const Type& type) {
  if (feed.kind() != type.kind) return false;
  if (feed.kind() == Kind::Map)
    return feed.dtype() == type.dtype && feed.items()[0].dtype() == type.key;
  if (feed.kind() == Kind::Tensor)
    return feed.dtype() == type.dtype && shape_fits(feed.shape(), type);
  Type item_type = type;
  item_type.kind = type.key == DType::Undefined ? Kind::Tensor : Kind::Map;
  const auto item_fits = [&](const Tensor& item) {
    return fits(item, item_type) && !item.is_cuda();
  };
  return std::ranges::all_of(feed.items(), item_fits);
}

}  // namespace

FeedChecker::FeedChecker(std::vector<Port> inputs, bool symbols_are_hints)
    : inputs_(std::move(inputs)), symbols_are_hints_(symbols_are_hints) {
  std::map<std::string, Place> first_places;
  for (size_t input = 0; input < inputs_.size(); ++input) {
    const Type& type = inputs_[input].type;
    for (size_t axis = 0; type.kind == Kind::Tensor && type.shape && axis < type.shape->size();
         ++axis) {
      const Dim& dim = (*type.shape)[axis];
      const std::string* name = symbol_name(dim);
      has_expressions_ |= !name && !dim.is_constant() && !symbols_are_hints;
      if (!name) continue;
      const auto [first, is_new] = first_places.try_emplace(*name, Place{input, axis});
      if (!is_new) namesakes_.emplace_back(first->second, Place{input, axis});
    }
  }
}

size_t FeedChecker::position(std::string_view name) const {
  const auto port = std::ranges::find(inputs_, name, &Port::name);
  if (port != inputs_.end()) return port - inputs_.begin();
  Strings names;
  for (const Port& input : inputs_) names.push_back(input.name);
  fail("the model has no input named '{}'; its inputs are {}", name, names);
}

std::vector<Tensor> FeedChecker::by_position(const NamedTensors& feeds) const {
  std::vector<Tensor> ordered(inputs_.size());
  for (const auto& [name, tensor] : feeds) ordered[position(name)] = tensor;
  return ordered;
}

NamedTensors by_name(const std::vector<Port>& ports, std::vector<Tensor> tensors) {
  NamedTensors named;
  for (size_t i = 0; i < ports.size(); ++i) named.set(ports[i].name, std::move(tensors[i]));
  return named;
}

void FeedChecker::check(std::span<const Tensor> feeds) const {
  require(feeds.size() == inputs_.size(), "the model has {} inputs, got {}", inputs_.size(),
          feeds.size());
  for (size_t i = 0; i < feeds.size(); ++i) {
    const Port& port = inputs_[i];
    if (feeds[i].kind() == Kind::None) {
      require(port.has_default || port.type.optional, "input '{}' ({}) is missing", port.name,
              port.type);
    } else {
      require(fits(feeds[i], port.type), "input '{}' must be {}, got {}", port.name, port.type,
              feeds[i]);
    }
  }
  if (symbols_are_hints_) return;
  if (const std::string problem = disagreement(feeds); !problem.empty()) throw Error(problem);
  if (has_expressions_) check_expressions(feeds);
}

std::string FeedChecker::disagreement(std::span<const Tensor> feeds) const {
  for (const auto& [a, b] : namesakes_) {
    if (feeds[a.input].kind() == Kind::None || feeds[b.input].kind() == Kind::None) continue;
    const int64_t first = feeds[a.input].shape()[a.axis], second = feeds[b.input].shape()[b.axis];
    if (first == second) continue;
    return message("the dimension '{}' is {} in input '{}' but {} in input '{}'",
                   (*inputs_[a.input].type.shape)[a.axis], first, inputs_[a.input].name, second,
                   inputs_[b.input].name);
  }
  return {};
}

// An input may be declared with a size such as 2*n, where n is a dimension of another.
void FeedChecker::check_expressions(std::span<const Tensor> feeds) const {
  const auto for_each_dim = [&](const auto& visit) {
    for (size_t i = 0; i < feeds.size(); ++i) {
      const std::optional<Dims>& dims = inputs_[i].type.shape;
      for (int axis = 0; dims && axis < feeds[i].rank(); ++axis)
        visit(i, (*dims)[axis], feeds[i].dim(axis));
    }
  };
  std::map<std::string, Dim> sizes;
  for_each_dim([&](size_t, const Dim& dim, int64_t size) {
    if (const std::string* name = symbol_name(dim)) sizes.emplace(*name, size);
  });
  const auto size_of_symbol = [&](const std::string& name) {
    return sizes.contains(name) ? sizes.at(name) : Dim::unknown();
  };
  for_each_dim([&](size_t i, const Dim& dim, int64_t size) {
    require(may_equal(substitute(dim, size_of_symbol), size), "input '{}' must be {}, got {}",
            inputs_[i].name, inputs_[i].type, feeds[i]);
  });
}

}  // namespace plait
