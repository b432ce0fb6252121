#pragma once

// Declares a destructor that is defined in the library, and keeps the class copyable and movable.
// Inlined, it would be compiled again for every temporary on every path that an exception may take.
#define PLAIT_DESTROYED_OUT_OF_LINE(Class)      \
  Class(const Class&) = default;                \
  Class(Class&&) noexcept = default;            \
  Class& operator=(const Class&) = default;     \
  Class& operator=(Class&&) noexcept = default; \
  ~Class()
