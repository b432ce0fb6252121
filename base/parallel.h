// The thread pool is OpenMP's. No other file than parallel.cpp has an OpenMP pragma.
#pragma once

#include "plait/op/parallel.h"

namespace plait {

constexpr int kMaxThreads = 4096;

/// OMP_NUM_THREADS if that is set. Otherwise the cores that the process may use, within its control
/// group's quota, divided among the processes that share them.
int default_threads(int sharers = 1);

/// After an OpenMP region that this thread starts while it lives, the pool's threads soon sleep.
/// Other libraries' regions keep their own setting.
class BriefSpinning {
 public:
  BriefSpinning();
  ~BriefSpinning();
  BriefSpinning(const BriefSpinning&) = delete;
  BriefSpinning& operator=(const BriefSpinning&) = delete;

 private:
  int previous_milliseconds_ = 0;
};

/// Sets thread_limit() for as long as it lives.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int previous_;
};

}  // namespace plait
