#include "base/parallel.h"

#include <dlfcn.h>
#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <vector>

#include "base/fork.h"
#include "base/memory.h"
#include "base/system_memory.h"
#include "base/work_sharing.h"

// Only LLVM's runtime has these. The setting is the calling thread's own.
extern "C" [[gnu::weak]] int kmp_get_blocktime();
extern "C" [[gnu::weak]] void kmp_set_blocktime(int milliseconds);

namespace plait {
namespace {

// Waking another thread costs about a microsecond, so each gets at least this many operations.
constexpr double kOperationsPerThread = 20'000;

// Long enough to span the gaps within a run, and between runs that follow each other at once.
constexpr int kSpinMilliseconds = 1;

constexpr const char* kBindingVariables[] = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                                             "KMP_AFFINITY"};

// Zero outside a run.
thread_local int current_limit = 0;

// The cores of the process's first OpenMP runtime, which is PyTorch's if that came before plait.
// Under OMP_PROC_BIND it has pinned the calling thread to one of them.
void add_openmp_places(cpu_set_t& cores) {
  const auto first_runtimes = []<class Function>(const char* name, Function* own) {
    void* found = dlsym(RTLD_DEFAULT, name);
    return found ? reinterpret_cast<Function*>(found) : own;
  };
  const int places = first_runtimes("omp_get_num_places", omp_get_num_places)();
  for (int place = 0; place < places; ++place) {
    std::vector<int> ids(first_runtimes("omp_get_place_num_procs", omp_get_place_num_procs)(place));
    first_runtimes("omp_get_place_proc_ids", omp_get_place_proc_ids)(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cores);
  }
}

int cores_for_bound_threads() {
  cpu_set_t pinned, all;
  if (sched_getaffinity(0, sizeof(pinned), &pinned) != 0) return omp_get_num_procs();
  all = pinned;
  add_openmp_places(all);
  // If plait's runtime is another, it starts here, and takes its places from this thread's cores.
  sched_setaffinity(0, sizeof(all), &all);
  omp_get_num_places();
  sched_setaffinity(0, sizeof(pinned), &pinned);
  return CPU_COUNT(&all);
}

int usable_cores() {
  // Asking the runtime would start it, which a program with only small runs need never do.
  const bool may_bind = std::ranges::any_of(kBindingVariables,
                                            [](auto name) { return std::getenv(name) != nullptr; });
  if (may_bind && omp_get_proc_bind() != omp_proc_bind_false) {
    static const int cores = cores_for_bound_threads();
    return cores;
  }
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : omp_get_num_procs();
}

int worthwhile_tasks(int64_t count, int64_t cost) {
  const double worthwhile = static_cast<double>(count) * cost / kOperationsPerThread;
  if (worthwhile < 2 || count == 1) return 1;
  return static_cast<int>(std::min<double>({worthwhile, 1.0 * count, 1.0 * thread_limit()}));
}

}  // namespace

int default_threads(int sharers) {
  static const int quota = cpu_quota();
  const int cores = std::min(usable_cores(), quota);
  // Of a list, the first number is for the outermost region.
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long asked = setting ? std::strtol(setting, nullptr, 10) : 0;
  if (asked > 0) return static_cast<int>(std::min<long>(asked, kMaxThreads));
  return std::max(1, cores / sharers);
}

int thread_limit() {
  if (thread_pool_is_lost()) return 1;
  return current_limit ? current_limit : default_threads();
}

// LLVM's runtime spins for 200 ms by default. GNU's has no such setting, and spins only briefly.
BriefSpinning::BriefSpinning() {
  static const bool is_chosen = std::getenv("OMP_WAIT_POLICY") || std::getenv("KMP_BLOCKTIME");
  if (is_chosen || !kmp_get_blocktime) return;
  previous_milliseconds_ = kmp_get_blocktime();
  if (previous_milliseconds_ > kSpinMilliseconds) kmp_set_blocktime(kSpinMilliseconds);
}

BriefSpinning::~BriefSpinning() {
  if (previous_milliseconds_ > kSpinMilliseconds) kmp_set_blocktime(previous_milliseconds_);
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
  const BriefSpinning spinning;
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
  const int tasks = worthwhile_tasks(count, cost);
  if (tasks == 1) return body(0, count);
  parallel_tasks(tasks, [&](int task) { body(count * task / tasks, count * (task + 1) / tasks); });
}

void share_pieces(int parts, int64_t pieces, Callback<int, int64_t> body) {
  if (pieces == 1) return parallel_tasks(parts, [&](int part) { body(part, 0); });
  struct alignas(64) Progress {
    std::atomic<int64_t> next = 0;
  };
  std::vector<Progress> progress(parts);
  parallel_tasks(parts, [&](int own) {
    for (int turn = 0; turn < parts; ++turn) {
      const int part = (own + turn) % parts;
      std::atomic<int64_t>& next = progress[part].next;
      while (next.load(std::memory_order_relaxed) < pieces) {
        if (const int64_t piece = next++; piece < pieces) body(part, piece);
      }
    }
  });
}

void share_items(int64_t count, int64_t cost, Callback<int64_t> body) {
  const int parts = worthwhile_tasks(count, cost);
  if (parts == 1) {
    for (int64_t item = 0; item < count; ++item) body(item);
    return;
  }
  share_pieces(parts, (count + parts - 1) / parts, [&](int part, int64_t piece) {
    const int64_t item = count * part / parts + piece;
    if (item < count * (part + 1) / parts) body(item);
  });
}

}  // namespace plait
