#pragma once

#include <filesystem>

namespace plait {

/// Where libplait lies, and beside it the modules that it loads on demand.
std::filesystem::path library_folder();

/// What to give dlopen() for a library: the path of an installed plait's own copy, or else the
/// name.
std::string bundled_or_system(const std::string& library);

}  // namespace plait
