#include "base/parallel.h"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <exception>

#include "base/fork.h"
#include "base/memory.h"

namespace plait {
namespace {

// Waking another thread costs about a microsecond, so each gets at least this many operations.
constexpr double kOperationsPerThread = 20'000;

// Zero outside a run, where every core may be used.
thread_local int current_limit = 0;

}  // namespace

int available_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : omp_get_num_procs();
}

int thread_limit() {
  if (thread_pool_is_lost()) return 1;
  return current_limit ? current_limit : available_cores();
}

ThreadLimit::ThreadLimit(int threads) : previous_(current_limit) {
  current_limit = threads;
}

ThreadLimit::~ThreadLimit() {
  current_limit = previous_;
}

void parallel_tasks(int tasks, Callback<int> body) {
  const int threads = tasks > 1 ? std::min(tasks, thread_limit()) : 1;
  if (threads == 1) {
    for (int task = 0; task < tasks; ++task) body(task);
    return;
  }
  std::exception_ptr failure;
  MemoryBudget* budget = MemoryBudget::current();
#pragma omp parallel num_threads(threads)
  {
    const ThreadLimit serial(1);
    const MemoryBudget::Use charged(budget);
    for (int task = omp_get_thread_num(); task < tasks; task += omp_get_num_threads()) {
      try {
        body(task);
      } catch (...) {
#pragma omp critical(plait_failure)
        failure = failure ? failure : std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void parallel_for(int64_t count, int64_t cost, Callback<int64_t, int64_t> body) {
  if (count <= 0) return;
  const double worthwhile = static_cast<double>(count) * cost / kOperationsPerThread;
  if (worthwhile < 2 || count == 1) return body(0, count);
  const int tasks =
      static_cast<int>(std::min<double>({worthwhile, 1.0 * count, 1.0 * thread_limit()}));
  parallel_tasks(tasks, [&](int task) { body(count * task / tasks, count * (task + 1) / tasks); });
}

}  // namespace plait
