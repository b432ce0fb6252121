#include "plait/sharing.h"

#include <algorithm>

#include "ir/storage.h"

namespace plait {
namespace {

bool is_shared(const Tensor& tensor) {
  if (tensor.kind() == Kind::None) return false;
  if (TensorStorage::owner(tensor).use_count() != 1) return true;
  return tensor.kind() != Kind::Tensor && std::ranges::any_of(tensor.items(), is_shared);
}

}  // namespace

Tensor unshared(Tensor tensor) {
  if (is_shared(tensor)) return tensor.clone();
  return tensor;
}

}  // namespace plait
