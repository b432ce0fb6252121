#include "patterns/node_table.h"

#include <algorithm>
#include <bit>

#include "ir/convert.h"
#include "ir/op.h"
#include "ir/survey.h"

namespace plait {
namespace {

// Larger tensors are compared by address, since few of them are equal and reading them is slow.
constexpr size_t kMaxComparedBytes = 1024;

bool compared_by_content(const Tensor& tensor) {
  return tensor.dtype() != DType::String && tensor.bytes() <= kMaxComparedBytes;
}

bool same_attribute(const Attributes::Entry& a, const Attributes::Entry& b) {
  const auto same = [&]<class T>(const T& x) {
    const T* y = std::get_if<T>(&data_of(b.second));
    if (!y) return false;
    if constexpr (std::is_same_v<T, Tensor>) {
      if (compared_by_content(x)) return identical(x, *y);
      return x.raw() == y->raw() && x.shape() == y->shape() && x.dtype() == y->dtype();
    } else if constexpr (std::is_same_v<T, double>) {
      return std::bit_cast<uint64_t>(x) == std::bit_cast<uint64_t>(*y);  // -0 is not 0
    } else if constexpr (std::is_same_v<T, Type>) {
      return false;
    } else {
      return x == *y;
    }
  };
  return a.first == b.first && std::visit(same, data_of(a.second));
}

size_t hash_of(const Node& node) {
  size_t hash = std::hash<const void*>()(node.op);
  const auto mix = [&](size_t part) { hash = (hash ^ part) * 0x9e3779b97f4a7c15 + (hash >> 29); };
  std::ranges::for_each(node.inputs, mix);
  for (const auto& entry : node.attrs) {
    const AttributeData& data = data_of(entry.second);
    if (const auto* integer = std::get_if<int64_t>(&data)) mix(*integer);
    if (const auto* real = std::get_if<double>(&data)) mix(std::hash<double>()(*real));
    if (const auto* ints = std::get_if<Ints>(&data)) std::ranges::for_each(*ints, mix);
    if (const auto* tensor = std::get_if<Tensor>(&data)) {
      const std::string_view bytes(static_cast<const char*>(tensor->raw()), tensor->bytes());
      mix(compared_by_content(*tensor) ? std::hash<std::string_view>()(bytes)
                                       : std::hash<const void*>()(tensor->raw()));
    }
  }
  return hash;
}

}  // namespace

bool are_equal(const Node& a, const Node& b) {
  return a.op == b.op && a.inputs == b.inputs && a.outputs.size() == b.outputs.size() &&
         std::ranges::equal(a.attrs, b.attrs, same_attribute);
}

std::optional<int> NodeTable::find_or_add(int index) {
  const Node& node = graph_.nodes[index];
  if (node.op->has(Trait::Random) || node.op->has_bodies() || is_check(node)) return std::nullopt;
  if (2 * ++count_ > slots_.size()) grow();
  const auto hash = static_cast<uint32_t>(hash_of(node) >> 32);
  size_t at = hash % slots_.size();
  for (; slots_[at].node != kNoNode; at = (at + 1) % slots_.size()) {
    if (slots_[at].hash == hash && are_equal(graph_.nodes[slots_[at].node], node))
      return slots_[at].node;
  }
  slots_[at] = {hash, index};
  return std::nullopt;
}

void NodeTable::grow() {
  for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(4 * count_))) {
    if (slot.node == kNoNode) continue;
    size_t at = slot.hash % slots_.size();
    while (slots_[at].node != kNoNode) at = (at + 1) % slots_.size();
    slots_[at] = slot;
  }
}

}  // namespace plait
