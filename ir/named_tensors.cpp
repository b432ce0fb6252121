#include <algorithm>

#include "plait/attributes.h"
#include "plait/op/check.h"
#include "plait/tensor.h"

namespace plait {
namespace {

constexpr size_t kMostUnindexed = 32;

}  // namespace

NamedTensors::NamedTensors(std::initializer_list<Entry> entries) {
  entries_.reserve(entries.size());
  for (const auto& [name, tensor] : entries) set(name, tensor);
}

void NamedTensors::set(std::string name, Tensor tensor) {
  if (const Tensor* present = find(name)) {
    *const_cast<Tensor*>(present) = std::move(tensor);
    return;
  }
  entries_.emplace_back(std::move(name), std::move(tensor));
  if (size() <= kMostUnindexed) return;
  for (size_t i = positions_.size(); i < size(); ++i) positions_.emplace(entries_[i].first, i);
}

const Tensor* NamedTensors::find(std::string_view name) const {
  if (!positions_.empty()) {
    const auto position = positions_.find(name);
    return position == positions_.end() ? nullptr : &entries_[position->second].second;
  }
  const auto entry = std::ranges::find(entries_, name, &Entry::first);
  return entry == entries_.end() ? nullptr : &entry->second;
}

const Tensor& NamedTensors::at(std::string_view name) const& {
  if (const Tensor* tensor = find(name)) return *tensor;
  Strings names;
  for (const Entry& entry : entries_) names.push_back(entry.first);
  fail("there is no tensor named '{}' among {}", name, names);
}

}  // namespace plait
