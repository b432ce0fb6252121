#pragma once

#include "runtime/backend/backend.h"

namespace plait::cuda {

std::shared_ptr<const Backend> make_backend(const SessionOptions& options);

}  // namespace plait::cuda
