#include "base/fork.h"

#include <omp.h>
#include <pthread.h>

#include <cstdlib>

#include "plait/op/check.h"

namespace plait {
namespace {

std::mutex adoption;
bool pool_is_lost = false;

void before_fork() {
  adoption.lock();
  // With GNU's OpenMP, a child would wait for the parent's pool. This ends the pool, and both
  // processes start a new one when they need it.
  omp_pause_resource_all(omp_pause_soft);
}

}  // namespace

bool thread_pool_is_lost() {
  return pool_is_lost;
}

int ForkWatch::forks_ = 0;

// Set when the library is loaded, since another library may have started the pool that they share.
const int ForkWatch::handlers_ = pthread_atfork(
    before_fork, [] { adoption.unlock(); },
    [] {
      ++forks_;
      pool_is_lost |= std::getenv("KMP_INIT_AT_FORK") != nullptr;
      adoption.unlock();
    });

// No thread of this process has had the mutex yet. So if it is locked, the parent's did that.
bool ForkWatch::adopt(Callback<bool&> probe) {
  const std::lock_guard lock(adoption);
  bool is_free = generation_ == forks_;
  if (!is_free) probe(is_free);
  if (is_free) generation_ = forks_;
  return is_free;
}

void ForkWatch::refuse() {
  fail(
      "this process was forked while another thread was using plait. Fork when no run is under "
      "way, or start the process afresh");
}

}  // namespace plait
