#include "sim/operation.h"

#include <algorithm>
#include <mutex>

#include "base/lists.h"

namespace shardcheck {

// One matched call. The first participant to ask computes the results of all, outside any lock
// that other calls need.
class Exchange {
 public:
  // The contributions are in group order, or a send's and then its receive's.
  Exchange(const Signature& signature, std::vector<Contribution> contributions)
      : signature_(signature), contributions_(std::move(contributions)) {}

  std::span<const std::byte> result(std::size_t place) {
    {
      const std::lock_guard lock(mutex_);
      if (!contributions_.empty()) compute();
    }
    if (bounds_.empty()) return results_;
    return std::span(results_).subspan(bounds_[place], bounds_[place + 1] - bounds_[place]);
  }

 private:
  void compute() {
    const std::size_t size = contributions_.size();
    if (reduces(signature_.op)) {
      const std::vector<ByteView> inputs = transformed(contributions_, &Contribution::view);
      results_ = reduce_buffers(inputs, signature_.dtype, signature_.reduce_op);
    } else if (signature_.op == Op::kAllToAll) {
      transpose_pieces();
    } else {
      // An all_gather. In a broadcast or a transfer only one participant brings anything.
      for (Contribution& contribution : contributions_) {
        Bytes& bytes = contribution.bytes();
        if (results_.empty()) {
          results_ = std::move(bytes);
        } else {
          results_.reserve(size * bytes.size());
          results_.insert(results_.end(), bytes.begin(), bytes.end());
        }
      }
    }
    if (signature_.op == Op::kReduceScatter) {
      for (std::size_t place = 0; place <= size; ++place) {
        bounds_.push_back(results_.size() / size * place);
      }
    }
    contributions_ = std::vector<Contribution>();
  }

  void transpose_pieces() {
    const std::size_t size = contributions_.size();
    const std::size_t element = size_of(signature_.dtype);
    std::vector<std::size_t> taken(size);
    bounds_.push_back(0);
    for (std::size_t receiver = 0; receiver < size; ++receiver) {
      for (std::size_t sender = 0; sender < size; ++sender) {
        Contribution& from = contributions_[sender];
        const std::size_t length = static_cast<std::size_t>(from.pieces().to(receiver)) * element;
        const std::byte* piece = from.bytes().data() + taken[sender];
        results_.insert(results_.end(), piece, piece + length);
        taken[sender] += length;
      }
      bounds_.push_back(results_.size());
    }
  }

  Signature signature_;
  std::mutex mutex_;
  std::vector<Contribution> contributions_;  // emptied by compute()
  Bytes results_;
  std::vector<std::size_t> bounds_;  // of each place's result; empty if all get the whole
};

std::span<const std::byte> Receipt::result() const { return exchange->result(place); }

Contribution::Contribution(const Request& request, bool source_stays)
    : even_piece_(request.pieces().even_piece), counts_(request.counts) {
  const ByteView source(request.source.address(), request.source.byte_size());
  // A rank that gets no result goes on without asking for one.
  if (source_stays && reduces(request.signature.op) && request.target.size() > 0) {
    lent_ = source;
  } else {
    bytes_.assign(source.begin(), source.end());
  }
}

void Contribution::read_through(const Tensor& source, const Tensor& earlier_target,
                                const std::shared_ptr<const Receipt>& earlier) {
  const auto own = reinterpret_cast<std::uintptr_t>(source.address());
  const auto other = reinterpret_cast<std::uintptr_t>(earlier_target.address());
  const std::uintptr_t begin = std::max(own, other);
  const std::uintptr_t end = std::min(own + source.byte_size(), other + earlier_target.byte_size());
  if (begin >= end) return;
  read_through({earlier, begin - other, begin - own, end - begin});
}

void Contribution::read_through(const Patch& patch) {
  if (patch.size == bytes_.size()) patches_.clear();
  patches_.push_back(patch);
}

Bytes& Contribution::bytes() {
  for (const Patch& patch : patches_) {
    std::copy_n(patch.receipt->result().data() + patch.from, patch.size, bytes_.data() + patch.to);
  }
  patches_.clear();
  return bytes_;
}

Operation::Operation(GlobalRank caller, std::span<const Request> calls, bool sources_stay)
    : Submission(caller, calls) {
  for (const Request& request : calls) {
    contributions.emplace_back(request, sources_stay);
    receipts.push_back(std::make_shared<Receipt>());
  }
}

void exchange_data(std::span<const Participant> participants) {
  std::vector<Contribution> contributions;
  contributions.reserve(participants.size());
  for (const auto& [submission, index] : participants) {
    contributions.push_back(std::move(static_cast<Operation*>(submission)->contributions[index]));
  }
  const auto exchange = std::make_shared<Exchange>(participants.front().request().signature,
                                                   std::move(contributions));
  std::size_t place = 0;
  for (const auto& [submission, index] : participants) {
    *static_cast<Operation*>(submission)->receipts[index] = {exchange, place++};
  }
}

}  // namespace shardcheck
