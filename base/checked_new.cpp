// The linker sends the library's own calls of operator new here (--wrap), and nobody else's. So a
// container whose size comes from a model is refused like a tensor, before it can fill the memory.
#include "base/memory.h"

void* unchecked_new(size_t bytes) asm("__real__Znwm");
[[gnu::visibility("hidden")]] void* checked_new(size_t bytes) asm("__wrap__Znwm");

void* checked_new(size_t bytes) {
  constexpr size_t kSmallestChecked = size_t{1} << 20;
  if (bytes >= kSmallestChecked) [[unlikely]]
    plait::require_room(bytes);
  return unchecked_new(bytes);
}
