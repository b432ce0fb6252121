#include "base/warning.h"

#include <atomic>
#include <cstdio>

namespace plait {
namespace {

void print_warning(const std::string& text) {
  std::fprintf(stderr, "plait: warning: %s\n", text.c_str());
}

std::atomic<void (*)(const std::string&)> current_handler = print_warning;

}  // namespace

void warn(const std::string& text) {
  current_handler.load()(text);
}

void set_warning_handler(void (*handler)(const std::string&)) {
  current_handler = handler;
}

}  // namespace plait
