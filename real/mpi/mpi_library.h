// MPI from MPI_Init to MPI_Finalize, with a datatype and reductions for every DType.
#pragma once

#include <mpi.h>

#include <array>

#include "core/comm/call.h"

namespace shardcheck::real {

// Throws NetworkError unless `code` is MPI_SUCCESS.
void check_mpi(int code, const char* call);

class MpiLibrary {
 public:
  MpiLibrary();
  MpiLibrary(const MpiLibrary&) = delete;
  MpiLibrary& operator=(const MpiLibrary&) = delete;
  ~MpiLibrary();

  MPI_Datatype type(DType dtype) const { return types_[static_cast<std::size_t>(dtype)]; }
  // MPI lacks 16-bit floats, so these bring NCCL's arithmetic to every type, while MPI chooses the
  // order. That of an average is the sum.
  MPI_Op op(ReduceOp reduction) const { return ops_[static_cast<std::size_t>(reduction)]; }

 private:
  std::array<MPI_Datatype, names_of(DType{}).size()> types_{};
  std::array<MPI_Op, names_of(ReduceOp{}).size()> ops_{};
};

// Blocks until all of `members` have called it.
MPI_Comm make_communicator(const Ranks& members);

}  // namespace shardcheck::real
