// The PyTorch program behind a file of torch.onnx.export, as far as the file's notes tell.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/op.h"

namespace plait::torch {

/// A parameter, buffer or constant of the module.
struct Member {
  /// As in state_dict(), such as "encoder.0.norm.weight".
  std::string name;
  /// As calls refer to it, such as "%p_encoder_0_norm_weight".
  std::string reference;
  bool is_parameter = false;
  /// Whether state_dict() has it.
  bool is_state = false;
  /// Whether a call names it as an argument, or a weight as what it was folded from.
  bool is_mentioned = false;
  /// The first of the members that are one tensor; most often itself.
  const Member* first = nullptr;
};

/// A node of the FX graph, from which one or more ONNX nodes were made.
struct Call {
  /// Such as "linear_2".
  std::string name;
  /// Such as "linear".
  std::string function;
  /// Each is a literal, a reference such as "%add_1", or the items of a list of those.
  std::vector<Strings> arguments;
  /// The modules around it, outermost first. The model itself is "".
  Strings modules;

  /// Empty if there is none.
  std::string argument(size_t position) const;
  bool has_argument(std::string_view argument) const;
  const std::string& module() const { return modules.back(); }
  bool is_batch_norm() const { return function.find("batch_norm") != std::string::npos; }
};

class Program {
 public:
  /// Has no members unless the graph has PyTorch's signature.
  explicit Program(const Graph& graph);
  Program(const Program&) = delete;

  /// In the module's order.
  const std::vector<Member>& members() const { return members_; }
  /// These three give null if there is none.
  const Member* named(std::string_view name) const;
  const Member* referred_to(std::string_view reference) const;
  const Call* call_of(const Node& node) const;
  /// The names of the members and of the calls that a weight was computed from.
  Strings folded_from(const std::string& weight) const;
  /// The call that gives the first output.
  const std::string& result() const { return result_; }

 private:
  void read_signature(std::string_view text);
  void find_ties();

  std::shared_ptr<const Notes> notes_;
  std::vector<Member> members_;
  std::map<std::string, size_t, std::less<>> by_name_, by_reference_;
  /// By the names of the nodes.
  std::map<std::string, Call> calls_;
  std::string result_;
};

/// "a.b" of "a.b.c", and "" of "a".
std::string module_of(const std::string& name);
/// The path of a module's attribute.
std::string attribute_path(const std::string& module, std::string_view attribute);
/// The function that a call is named after: "view" of "%view_3".
std::string_view stem_of(std::string_view name);

inline bool is_reference(std::string_view argument) {
  return argument.starts_with('%');
}
bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words);
bool is_one_of(const Node& node, std::initializer_list<OpHandle> ops);

}  // namespace plait::torch
