// The weights of a graph that is being restored: a module's members, and the file's constants.
#pragma once

#include <map>
#include <set>

#include "ir/notes.h"
#include "training/parameters/restoration.h"
#include "training/parameters/torch_program.h"
#include "training/parameters/unfolding.h"

namespace plait::torch {

/// A weight of the file.
struct Stored {
  const std::string& name;
  const Tensor& tensor;
};

/// Each member gets its tensor from the first weight of the file that is found to hold it.
class Members {
 public:
  Members(const Graph& file, const Program& program, Builder b);

  bool is_defined(const Member& member) const { return tensors_.contains(member.first); }
  /// Gives a member that has none its tensor, and returns its weight.
  Value define(const Member& member, const Tensor& tensor);
  /// The member as that tensor, which defines it unless it is defined. Empty if the two differ by
  /// more than their layout.
  Value read(const Member& member, const Tensor& tensor);
  /// The same for a tensor that those functions made of the member. See unfold().
  Value read_folded(const Member& member, const Tensor& tensor, const Strings& functions);
  /// A weight that is not trained.
  Value constant(const Stored& stored);
  /// A weight that is trained as the file has it, since its `sources` cannot be had from it.
  Value as_stored(const Stored& stored, const std::vector<const Member*>& sources);

  /// Lets a name of the file's select the member.
  void add_alias(const Member& member, const std::string& name);
  /// The exporter stores equal tensors once, and its notes then name only one of their sources.
  /// This finds the one that a call reads in place of `source`: a parameter of the same kind close
  /// to the call, of which the file has no other trace. Null if there is none.
  const Member* duplicate_of(const Member& source, const Call& reader) const;

  /// Puts the weights in the module's order, and notes their roles.
  void finish(Graph& graph, Notes& notes) const;
  /// The parameters that were not found whole. Those without a trace count only if `all`.
  Strings lost(bool all) const;

 private:
  Value add(const std::string& name, const Tensor& tensor, std::string_view role);

  const Graph& file_;
  const Program& program_;
  Builder b_;
  std::map<const Member*, Tensor> tensors_;
  std::map<const Member*, Value> weights_;
  std::map<const Member*, std::set<std::string>> aliases_;
  std::set<const Member*> damaged_;
  /// By the file's name, and the role.
  std::map<std::pair<std::string, std::string_view>, Value> kept_;
  std::map<std::string, std::string_view> roles_;
};

}  // namespace plait::torch
