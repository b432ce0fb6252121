#include "training/parameters/torch_program.h"

#include <algorithm>
#include <ranges>

#include "ir/notes.h"

namespace plait::torch {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// What stands between `open` and the next `close`; empty if either is missing.
std::string_view between(std::string_view text, std::string_view open, std::string_view close) {
  const size_t start = text.find(open);
  if (start == kNowhere) return {};
  text.remove_prefix(start + open.size());
  const size_t end = text.find(close);
  return end == kNowhere ? std::string_view() : text.substr(0, end);
}

// The items of a Python list or tuple that starts the text, without their quotes.
Strings items_of(std::string_view text) {
  Strings items;
  std::string item;
  int depth = 0;
  for (const char c : text) {
    const bool opens = c == '(' || c == '[', closes = c == ')' || c == ']';
    depth += opens - closes;
    if (depth <= 0 || (depth == 1 && c == ',')) {
      if (!item.empty()) items.push_back(item);
      item.clear();
      if (depth <= 0) break;
    } else if (!(opens && depth == 1) && !(c == ' ' && item.empty())) {
      item += c;
    }
  }
  for (std::string& quoted : items) {
    if (quoted.size() > 1 && quoted[0] == '\'') quoted = quoted.substr(1, quoted.size() - 2);
  }
  return items;
}

// %linear : [num_users=1] = call_function[target=torch.ops.aten.linear.default](args = (%x, ...
Call read_call(std::string_view text, std::string_view scopes) {
  Call call{.name = std::string(between(text, "%", " ")),
            .function = std::string(between(text, "aten.", ".")),
            .modules = items_of(scopes)};
  // The last scope is the call itself.
  if (!call.modules.empty()) call.modules.pop_back();
  if (call.modules.empty()) call.modules = {""};
  constexpr std::string_view kArguments = "(args = ";
  if (const size_t start = text.find(kArguments); start != kNowhere) {
    for (const std::string& item : items_of(text.substr(start + kArguments.size()))) {
      call.arguments.push_back(item.starts_with('[') ? items_of(item) : Strings{item});
    }
  }
  return call;
}

}  // namespace

std::string Call::argument(size_t position) const {
  return position < arguments.size() && !arguments[position].empty() ? arguments[position][0] : "";
}

bool Call::has_argument(std::string_view argument) const {
  return std::ranges::count(arguments | std::views::join, argument) > 0;
}

Program::Program(const Graph& graph) : notes_(graph.metadata.notes) {
  if (!notes_ || !notes_->graph.contains(note::kSignature)) return;
  read_signature(notes_->graph.find(note::kSignature)->second);
  const auto mention = [&](const Member* member) {
    if (member) members_[member - members_.data()].is_mentioned = true;
  };
  for (const auto& [name, entries] : notes_->nodes) {
    const std::string_view text = note_on(notes_->nodes, name, note::kCall);
    if (text.empty()) continue;
    const Call& call = calls_[name] = read_call(text, note_on(notes_->nodes, name, note::kScopes));
    for (const std::string& item : call.arguments | std::views::join) mention(referred_to(item));
  }
  for (const auto& [weight, entries] : notes_->weights) {
    for (const std::string& source : folded_from(weight)) mention(named(source));
  }
  find_ties();
}

// A line is such as: b_mean: BUFFER target='mean' persistent=True
void Program::read_signature(std::string_view text) {
  for (const auto range : text | std::views::split('\n')) {
    const std::string_view line(range.begin(), range.end());
    const std::string reference(line.substr(0, line.find(':')));
    if (line.ends_with(": USER_OUTPUT") && result_.empty()) result_ = reference;
    const std::string_view kind = between(line, ": ", " target='");
    if (!is_one_of(kind, {"PARAMETER", "BUFFER", "CONSTANT_TENSOR"})) continue;
    const std::string name(between(line, "target='", "'"));
    if (name.empty() || !by_name_.emplace(name, members_.size()).second) continue;
    by_reference_.emplace('%' + reference, members_.size());
    const bool is_parameter = kind == "PARAMETER";
    const bool is_state = is_parameter || line.ends_with("persistent=True");
    members_.push_back({name, '%' + reference, is_parameter, is_state});
  }
  for (Member& member : members_) member.first = &member;
}

// The signature lists a tied parameter under each of its names, but all calls refer to just one.
// So a layer that reads another layer's parameter, and never its own, has the two tied.
void Program::find_ties() {
  std::map<const Member*, std::vector<Member*>> ties;
  for (const auto& [node, call] : calls_) {
    const bool is_embedding = call.function == "embedding";
    if (!is_embedding && call.function != "linear" && !call.function.starts_with("conv")) continue;
    const std::pair<const char*, size_t> roles[] = {{"weight", !is_embedding}, {"bias", 2}};
    for (const auto& [role, position] : roles) {
      const Member* read = referred_to(call.argument(position));
      const Member* own = named(attribute_path(call.module(), role));
      // The head of a masked language model also keeps its last layer's bias as its own.
      if (read == own && position == 2) own = named(attribute_path(module_of(call.module()), role));
      if (!read || !own || own->is_mentioned || !read->is_parameter) continue;
      ties[read].push_back(&members_[own - members_.data()]);
    }
  }
  for (auto& [read, tied] : ties) {
    tied.push_back(&members_[read - members_.data()]);
    const Member* first = std::ranges::min(tied);
    for (Member* member : tied) {
      member->first = first;
      member->is_mentioned = true;
    }
  }
}

const Member* Program::named(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &members_[found->second];
}

const Member* Program::referred_to(std::string_view reference) const {
  const auto found = by_reference_.find(reference);
  return found == by_reference_.end() ? nullptr : &members_[found->second];
}

const Call* Program::call_of(const Node& node) const {
  const auto found = calls_.find(node.name);
  return found == calls_.end() ? nullptr : &found->second;
}

Strings Program::folded_from(const std::string& weight) const {
  return items_of(note_on(notes_->weights, weight, note::kFoldedFrom));
}

std::string module_of(const std::string& name) {
  const size_t dot = name.rfind('.');
  return dot == kNowhere ? "" : name.substr(0, dot);
}

std::string attribute_path(const std::string& module, std::string_view attribute) {
  return (module.empty() ? "" : module + '.') + std::string(attribute);
}

std::string_view stem_of(std::string_view name) {
  if (is_reference(name)) name.remove_prefix(1);
  return name.substr(0, name.find_last_not_of("_0123456789") + 1);
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

bool is_one_of(const Node& node, std::initializer_list<OpHandle> ops) {
  return std::ranges::any_of(ops, [&](OpHandle op) { return node.op->is(op); });
}

}  // namespace plait::torch
