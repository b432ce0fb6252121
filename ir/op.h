// The table of all ops.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <vector>

#include "ir/fact.h"
#include "ir/op_definition.h"

namespace plait {

/// One thread fills a table. After that, any threads may look in it and merge others into it.
class OpTable final : public OpRegistry {
 public:
  /// Makes a signature known, so that define() takes the op's bare name.
  void declare(std::string_view domain, std::string_view signature_text);
  Op& define(std::string_view name_or_signature) override;
  void add(Pattern pattern) override;

  /// Takes over all of the other's ops and patterns, or throws and takes none. An op whose name is
  /// taken is refused, unless `may_replace` holds of the one that has it. That one stays valid.
  void merge(OpTable& other, const std::function<bool(const Op&)>& may_replace = nullptr);

  /// Null unless the op is defined.
  const Op* find(std::string_view name) const;
  const Op& get(std::string_view name) const;
  /// The defined ops, in the order of their names.
  std::vector<const Op*> all() const;
  /// The names that are declared and not defined.
  Strings undefined() const;
  std::vector<std::shared_ptr<const Pattern>> patterns() const;

 private:
  using OpsByName = std::map<std::string, Op, std::less<>>;

  mutable std::shared_mutex mutex_;
  OpsByName declared_;
  OpsByName defined_;
  std::vector<OpsByName::node_type> replaced_;
  std::vector<std::shared_ptr<const Pattern>> patterns_;
};

/// The built-in ops, and those registered since. ops/registry.cpp fills it on first use.
const OpTable& registry();
/// As the public register_ops(), with OpTable::merge's leave to replace ops.
void register_ops(const std::function<void(OpRegistry&)>& define,
                  const std::function<bool(const Op&)>& may_replace);

}  // namespace plait
