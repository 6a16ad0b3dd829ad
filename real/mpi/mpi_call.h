// One collective, send or receive as non-blocking MPI calls, in two rounds. In the first, the ranks
// exchange their arguments. That makes a collective wait for every member, and leaves a mismatch
// pending for the watchdog, where MPI would abort or corrupt memory. The second moves the data.
#pragma once

#include <vector>

#include "core/comm/reduction.h"
#include "core/comm/request.h"
#include "real/mpi/mpi_library.h"

namespace shardcheck::real {

// Must stay at its address from the first advance() until it is done.
class MpiCall {
 public:
  // A send and its receive have the same `tag`, which no other unfinished transfer between the two
  // ranks has.
  MpiCall(const MpiLibrary& library, MPI_Comm comm, Request request, int tag)
      : library_(library), comm_(comm), request_(std::move(request)), tag_(tag) {}

  // Starts or continues. Returns whether the result is in place.
  bool advance();

 private:
  enum class Stage : std::uint8_t { kQueued, kComparing, kMoving, kDone, kMismatched };

  void exchange_arguments();
  bool arguments_agree() const;
  void move_data();
  void exchange_pieces(MPI_Datatype type);
  bool round_is_over();
  MPI_Request* next_request() { return &round_.emplace_back(MPI_REQUEST_NULL); }
  int peer() const { return request_.group.rank_of(request_.signature.peer).value().value; }
  bool averages(bool integers) const;
  Bytes divided_by_members(const Bytes& values) const;

  const MpiLibrary& library_;
  MPI_Comm comm_;
  Request request_;
  int tag_;
  Stage stage_ = Stage::kQueued;
  std::vector<MPI_Request> round_;
  std::vector<std::int64_t> own_arguments_;
  std::vector<std::int64_t> all_arguments_;
  // MPI forbids the overlaps that a call may have, so it works on copies.
  Bytes input_;
  Bytes output_;
  std::array<std::vector<int>, 4> pieces_;  // counts and offsets of an all_to_all
};

}  // namespace shardcheck::real
