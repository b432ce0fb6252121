#include "runtime/backend/device.h"

#include <atomic>
#include <utility>

#include "ir/storage.h"

namespace plait {
namespace {

thread_local DeviceQueue* current_queue = nullptr;
std::atomic<uint64_t> queues_made = 0;

}  // namespace

DeviceQueue::DeviceQueue() : serial_number(queues_made++) {}

DeviceQueue::Use::Use(DeviceQueue* queue) : previous_(std::exchange(current_queue, queue)) {}

DeviceQueue::Use::~Use() {
  current_queue = previous_;
}

DeviceQueue* DeviceQueue::current() {
  return current_queue;
}

Tensor result_on_device() {
  Tensor none;
  TensorStorage::is_cuda(none) = true;
  return none;
}

}  // namespace plait
