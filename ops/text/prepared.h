#pragma once

#include <memory>

#include "ir/kernel_context.h"

namespace plait {

/// T(attributes), kept from one run to the next where there is a run to keep it.
template <class T>
std::shared_ptr<T> prepared(const KernelContext& c) {
  if (!host_if_any(c)) return std::make_shared<T>(c.attrs());
  std::shared_ptr<void>& state = host_of(c).shape_state();
  if (!state) state = std::make_shared<T>(c.attrs());
  return std::static_pointer_cast<T>(state);
}

}  // namespace plait
