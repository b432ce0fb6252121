#pragma once

#include <string>

namespace plait {

/// Tells the user of something that is no error. It goes to standard error, unless a handler is
/// set.
void warn(const std::string& text);
void set_warning_handler(void (*handler)(const std::string& text));

}  // namespace plait
