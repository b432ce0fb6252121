// A node's attributes, to and from Python's values.
#pragma once

#include "ir/signature.h"
#include "python/bindings.h"

namespace plait::python {

/// An attribute that is None is left out.
Attributes to_attributes(const Signature& signature, const nb::dict& attributes);
/// An item for each attribute in the signature, of which one that is absent is None.
nb::dict to_python(const Signature& signature, const Attributes& attrs);

}  // namespace plait::python
