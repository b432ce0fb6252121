#include "ir/op.h"

#include <mutex>

#include "plait/op/check.h"
#include "plait/op/pattern.h"

namespace plait {

void OpTable::declare(std::string_view domain, std::string_view signature_text) {
  Op op(signature_text);
  op.domain = domain;
  const std::string name = op.name();
  declared_.emplace(name, std::move(op));
}

Op& OpTable::define(std::string_view name_or_signature) {
  const auto declared = declared_.find(name_or_signature);
  const bool is_name = name_or_signature.find('(') == std::string_view::npos;
  require(!is_name || declared != declared_.end(), "the op {} is not declared, or is defined twice",
          name_or_signature);
  Op op = is_name ? std::move(declared_.extract(declared).mapped()) : Op(name_or_signature);
  const std::string name = op.name();
  const auto [entry, is_new] = defined_.emplace(name, std::move(op));
  require(is_new, "the op {} is defined twice", name);
  return entry->second;
}

void OpTable::add(Pattern pattern) {
  require(!pattern.name.empty() && pattern.rewrite, "a pattern needs a name and a rewrite");
  patterns_.push_back(std::make_shared<const Pattern>(std::move(pattern)));
}

void OpTable::merge(OpTable& other, const std::function<bool(const Op&)>& may_replace) {
  const std::unique_lock lock(mutex_);
  for (const auto& [name, op] : other.defined_) {
    const auto taken = defined_.find(name);
    require(taken == defined_.end() || (may_replace && may_replace(taken->second)),
            "there is already an op named '{}'", name);
  }
  for (const auto& [name, op] : other.defined_) {
    if (auto old = defined_.extract(name)) replaced_.push_back(std::move(old));
  }
  defined_.merge(other.defined_);
  patterns_.insert(patterns_.end(), other.patterns_.begin(), other.patterns_.end());
}

const Op* OpTable::find(std::string_view name) const {
  const std::shared_lock lock(mutex_);
  const auto entry = defined_.find(name);
  return entry == defined_.end() ? nullptr : &entry->second;
}

const Op& OpTable::get(std::string_view name) const {
  const Op* op = find(name);
  require(op != nullptr, "there is no op named '{}'", name);
  return *op;
}

std::vector<const Op*> OpTable::all() const {
  const std::shared_lock lock(mutex_);
  std::vector<const Op*> ops;
  for (const auto& entry : defined_) ops.push_back(&entry.second);
  return ops;
}

Strings OpTable::undefined() const {
  Strings names;
  for (const auto& entry : declared_) names.push_back(entry.first);
  return names;
}

std::vector<std::shared_ptr<const Pattern>> OpTable::patterns() const {
  const std::shared_lock lock(mutex_);
  return patterns_;
}

}  // namespace plait
