#pragma once

#include <memory>

#include "runtime/distributed/job.h"
#include "runtime/distributed/link.h"

namespace plait::cuda {

/// The link between the ranks' devices. Every rank calls this, and it starts with a rendezvous.
std::unique_ptr<distributed::Link> make_nccl_link(distributed::Job& job);

}  // namespace plait::cuda
