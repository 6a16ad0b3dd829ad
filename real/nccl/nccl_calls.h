// A Request in NCCL's terms.
#pragma once

#include <nccl.h>

#include "core/comm/request.h"

namespace shardcheck::real {

// Throws NetworkError on an error. Returns false for ncclInProgress.
bool check_nccl(ncclResult_t code, std::string_view call);

// Whether the buffers overlap other than in one of NCCL's in-place forms.
bool overlaps_unduly(const Request& request, GlobalRank caller);

// Call between ncclGroupStart and ncclGroupEnd. `group` is that of `comm`. A barrier's request must
// have been given one element as its target.
void enqueue(const Request& request, const Group& group, ncclComm_t comm, cudaStream_t stream);

}  // namespace shardcheck::real
