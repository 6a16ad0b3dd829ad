// The data of matched calls. A rank's input is copied when the call starts, unless the rank is
// blocked until it has been read, and its result when it waits. So even a racy program has one
// outcome.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/comm/reduction.h"
#include "core/comm/request.h"

namespace shardcheck {

class Exchange;

// Where one participant will find its result. Filled in when its call matches.
struct Receipt {
  std::shared_ptr<Exchange> exchange;
  std::size_t place = 0;

  std::span<const std::byte> result() const;
};

// What one participant brings.
class Contribution {
 public:
  // `size` bytes at `to` that come from byte `from` of an earlier call's result.
  struct Patch {
    std::shared_ptr<const Receipt> receipt;
    std::size_t from = 0;
    std::size_t to = 0;
    std::size_t size = 0;
  };

  Contribution(const Request& request, bool source_stays);

  // Makes the part of `source` that `earlier_target` overlaps come from that earlier call's
  // result, which has not landed yet.
  void read_through(const Tensor& source, const Tensor& earlier_target,
                    const std::shared_ptr<const Receipt>& earlier);
  void read_through(const Patch& patch);
  // Only once the earlier calls have matched.
  Bytes& bytes();
  ByteView view() { return lent_.empty() ? bytes() : lent_; }
  Pieces pieces() const { return {even_piece_, &counts_}; }

 private:
  ByteView lent_;  // in place of a copy, for a reduction
  Bytes bytes_;
  std::vector<Patch> patches_;
  std::int64_t even_piece_;
  PieceCounts counts_;
};

// One matched call. The first participant to ask computes the results of all, outside any lock
// that other calls need.
class Exchange {
 public:
  // The contributions are in group order, or a send's and then its receive's.
  Exchange(const Signature& signature, std::vector<Contribution> contributions)
      : signature_(signature), contributions_(std::move(contributions)) {}

  std::span<const std::byte> result(std::size_t place);

 private:
  void compute();
  void transpose_pieces();

  Signature signature_;
  std::mutex mutex_;
  std::vector<Contribution> contributions_;  // emptied by compute()
  Bytes results_;
  std::vector<std::size_t> bounds_;  // of each place's result; empty if all get the whole
};

}  // namespace shardcheck
