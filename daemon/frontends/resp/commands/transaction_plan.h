// Predicts what a transaction needs, so that EXEC can reject it before its first write.
#pragma once

#include <cstdint>
#include <vector>

#include "daemon/frontends/resp/session.h"
#include "daemon/store/store.h"

namespace larder::resp {

// Upper bounds: every conditional write is assumed to apply, and no deletion to free memory.
struct TransactionPlan {
  // The values that must fit in maxmemory together.
  std::vector<PlannedWrite> writes;
  // The work of the commands that cannot be cancelled, in bytes copied, beyond their arguments.
  std::uint64_t copied_bytes = 0;
};

TransactionPlan PlanTransaction(Store& store, const Transaction& transaction);

}  // namespace larder::resp
