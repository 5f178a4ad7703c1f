#pragma once

#include "daemon/frontends/resp/call.h"

namespace larder::resp {

void EnqueueCommand(Call& call, std::size_t request_bytes);

// Replies to a request that was rejected before it ran or was queued.
void ReplyWithRejection(Call& call, const CommandError& error);

// Discards the queued commands and unwatches all keys.
void EndTransaction(Call& call);

}  // namespace larder::resp
