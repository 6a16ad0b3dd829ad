#include "core/job/trace_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "base/atomic_file.h"
#include "base/errors.h"
#include "base/random.h"
#include "base/wire.h"
#include "core/record/history_codec.h"

// A file is the magic, the version, a checksum and a body. The body is the run's description, which
// all ranks share, then the rank and its history as one update.
namespace shardcheck {
namespace {

constexpr int kMostTracedRanks = 1 << 20;

std::filesystem::path trace_path(const std::filesystem::path& folder, int rank) {
  return folder / fmt::format("rank-{}.trace", rank);
}

std::vector<std::filesystem::path> traces_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> found;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with("rank-") && name.ends_with(".trace")) found.push_back(entry.path());
  }
  return found;
}

std::uint64_t checksum_of(std::string_view bytes) { return RandomStream(0).at(bytes).bits(); }

// One list of fields for writing and for reading.
template <class Layout, class Visit>
void visit_fields(Layout& p, Visit visit) {
  visit(p.dp, p.tp, p.pp, p.ep, p.expert_tp, p.order[0], p.order[1], p.order[2], p.order[3], p.zero,
        p.layout, p.bucket_size, p.schedule, p.chunks, p.sequence_parallel, p.overlap,
        p.exchange_shapes);
}

bool fits_world(const Parallel& p, int world_size) {
  const auto in_range = [&](int degree) { return degree >= 1 && degree <= world_size; };
  const std::array degrees{p.dp, p.tp, p.pp, p.ep, p.expert_tp};
  const Parallel usual;
  return std::all_of(degrees.begin(), degrees.end(), in_range) && p.chunks >= 1 &&
         std::int64_t{p.dp} * p.tp * p.pp == world_size && p.dp % p.ep == 0 &&
         p.dp / p.ep * p.tp % p.expert_tp == 0 && p.layout <= LayoutKind::kWholeParam &&
         p.schedule <= ScheduleKind::kInterleaved &&
         std::is_permutation(p.order.begin(), p.order.end(), usual.order.begin());
}

// Sizes `traces` for the run.
void read_description(std::string_view description, Traces& traces) {
  WireReader in(description);
  in.next<std::uint64_t>();  // the fingerprint only tells runs apart
  const int world_size = in.next<int>();
  if (world_size < 1 || world_size > kMostTracedRanks) throw WireError("its world size is absurd");
  traces.histories.resize(world_size);
  if (in.rest().empty()) return;
  visit_fields(traces.parallel.emplace(), [&](auto&... fields) { in.get(fields...); });
  if (!fits_world(*traces.parallel, world_size)) throw WireError("its mesh is impossible");
}

std::string read_body(const std::filesystem::path& path) {
  std::error_code absent;
  std::ifstream file;
  if (std::filesystem::is_regular_file(path, absent)) file.open(path, std::ios::binary);
  if (!file.is_open()) throw WireError("it is missing or unreadable");
  std::string magic(kTraceMagic.size(), '\0');
  file.read(magic.data(), std::ssize(magic));
  if (magic != kTraceMagic) throw WireError("it is not a shardcheck trace");
  std::ostringstream contents;
  contents << file.rdbuf();

  WireReader in(contents.view());
  if (const auto version = in.next<std::uint32_t>(); version != kTraceVersion) {
    throw WireError(fmt::format("it has format version {}, and this shardcheck reads version {}",
                                version, kTraceVersion));
  }
  const auto checksum = in.next<std::uint64_t>();
  auto body = in.next<std::string>();
  if (checksum != checksum_of(body) || !in.rest().empty()) throw WireError("it is corrupt");
  return body;
}

}  // namespace

void write_traces(const std::filesystem::path& folder, std::span<const History> histories,
                  const Parallel* parallel) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw CannotRun(fmt::format("cannot write {}: {}", folder.string(), error.message()));

  std::vector<std::string> updates;
  RandomStream fingerprint(0);
  for (const History& history : histories) {
    fingerprint = fingerprint.at(updates.emplace_back(HistoryEncoder().update(history)));
  }
  WireWriter description;
  description.put(fingerprint.bits(), static_cast<int>(histories.size()));
  if (parallel != nullptr) {
    visit_fields(*parallel, [&](const auto&... fields) { description.put(fields...); });
  }
  std::map<std::filesystem::path, std::string_view> files;
  for (int rank = 0; rank < std::ssize(updates); ++rank) {
    const std::string body = to_wire(description.bytes(), rank) + updates[rank];
    updates[rank] = std::string(kTraceMagic) + to_wire(kTraceVersion, checksum_of(body), body);
    files[trace_path(folder, rank)] = updates[rank];
  }
  write_files_atomically(files, traces_in(folder));
}

bool holds_traces(const std::filesystem::path& folder) { return !traces_in(folder).empty(); }

Traces read_traces(const std::filesystem::path& folder) {
  Traces traces;
  std::string description;
  for (int rank = 0; rank == 0 || rank < std::ssize(traces.histories); ++rank) {
    const std::filesystem::path path = trace_path(folder, rank);
    try {
      const std::string body = read_body(path);
      WireReader in(body);
      const auto own_description = in.next<std::string>();
      if (rank == 0) read_description(description = own_description, traces);
      if (own_description != description) throw WireError("it is of another run than rank 0's");
      if (in.next<int>() != rank) throw WireError("it is another rank's");
      apply_history_update(in.rest(), {rank}, static_cast<int>(traces.histories.size()),
                           traces.histories[rank]);
    } catch (const WireError& error) {
      throw InputError(fmt::format("{}: cannot read the trace: {}", path.string(), error.what()));
    }
  }
  return traces;
}

}  // namespace shardcheck
