#pragma once

#include <map>
#include <memory>

#include "base/fork.h"

namespace plait {

/// Memory for tensors that are not in the arena. A large block comes back here when its last user
/// lets go, because the first touch of fresh pages costs more than most kernels do.
class BlockPool : public std::enable_shared_from_this<BlockPool> {
 public:
  std::shared_ptr<void> take(size_t bytes);

 private:
  void give_back(size_t bytes, std::shared_ptr<void> block);

  Mutex mutex_;
  std::multimap<size_t, std::shared_ptr<void>> idle_;
  size_t idle_bytes_ = 0;
};

}  // namespace plait
