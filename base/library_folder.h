#pragma once

#include <filesystem>

namespace plait {

/// Where libplait lies, and beside it the modules that it loads on demand.
std::filesystem::path library_folder();

}  // namespace plait
