#pragma once

#include <plait/op/parallel.h>

#include <string>
#include <string_view>

#include "bpe/text_reader.h"

namespace plait::bpe {

/// Calls visit(document) with each row's string in the column, or else in one whose name differs
/// only by capitals. Null rows and values are skipped. Returns how many rows lack the column, which
/// one of the file's first rows must have.
int64_t for_each_json_document(const Lines& lines, const std::string& path, std::string_view column,
                               Callback<std::string_view> visit);

}  // namespace plait::bpe
