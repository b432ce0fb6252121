#include "runtime/plan/arena_layout.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <queue>
#include <set>
#include <tuple>

#include "plait/op/check.h"

namespace plait {
namespace {

constexpr size_t kAlignment = 64;

// The gaps of an arena that grows at its end. Taking the best fit keeps it small, and so in cache.
class Gaps {
 public:
  size_t take(size_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(offset);
      if (size > bytes) add(offset + bytes, size - bytes);
      return offset;
    }
    size_t offset = end_;
    if (!by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == end_) {
      offset = by_offset_.rbegin()->first;
      remove(offset);
    }
    require(bytes < SIZE_MAX / 2 - offset, "out of memory: the tensors of one run are too large");
    end_ = offset + bytes;
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    auto before = by_offset_.lower_bound(offset);
    if (before != by_offset_.begin() && (--before)->first + before->second == offset) {
      offset = before->first;
      bytes += remove(offset);
    }
    add(offset, bytes);
  }

  size_t end() const { return end_; }

 private:
  void add(size_t offset, size_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  size_t remove(size_t offset) {
    const size_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

}  // namespace

size_t lay_out_arena(std::span<const ArenaRequest> requests) {
  using Held = std::tuple<int, size_t, size_t>;  // last step, offset, bytes
  std::priority_queue<Held, std::vector<Held>, std::greater<>> held;
  Gaps gaps;
  for (const ArenaRequest& request : requests) {
    for (; !held.empty() && std::get<0>(held.top()) < request.first; held.pop()) {
      gaps.give_back(std::get<1>(held.top()), std::get<2>(held.top()));
    }
    const size_t bytes =
        (std::max<size_t>(request.bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
    *request.offset = gaps.take(bytes);
    held.emplace(request.last, *request.offset, bytes);
  }
  return gaps.end();
}

}  // namespace plait
