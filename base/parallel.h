// The thread pool is OpenMP's. No other file than parallel.cpp has an OpenMP pragma.
#pragma once

#include "plait/op/parallel.h"

namespace plait {

/// The cores that this process may use.
int available_cores();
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
