#pragma once

#include "plait/builder.h"
#include "plait/check_op.h"
#include "plait/distributed.h"
#include "plait/error.h"
#include "plait/gradients.h"
#include "plait/model.h"
#include "plait/session.h"
#include "plait/tensor.h"
#include "plait/trainer.h"
#include "plait/version.h"
