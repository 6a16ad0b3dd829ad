#include "frontends/scenario/compare/comparison.h"

namespace shardcheck {

void Comparison::begin_launch(const Placement& placement) {
  shares_ = std::make_unique<LayoutShares>(pass_.catalogue, placement);
  checker_.begin_launch(*shares_);
  unsent_.assign(placement.mesh().world_size(), {});
  open_steps_.clear();
  next_step_ = placement.launch().first_step - 1;
}

void Comparison::record(GlobalRank rank, Snapshot snapshot) {
  const Block block = snapshot.parameter < 0 ? Block{0, 1} : snapshot.block;
  unsent_[rank.value].push_back({snapshot.step,
                                 {snapshot.what, snapshot.parameter, snapshot.state},
                                 {rank, block, snapshot.begin, std::move(snapshot.values)}});
  replicas_.share(unsent_[rank.value].back());
}

Comparison::OpenStep& Comparison::hand_in(GlobalRank rank, int step) {
  OpenStep& open = open_steps_[step];
  open.reports.resize(unsent_.size());
  std::vector<ReportedShard> later;
  for (ReportedShard& report : unsent_[rank.value]) {
    (report.step == step ? open.reports[rank.value] : later).push_back(std::move(report));
  }
  unsent_[rank.value] = std::move(later);
  return open;
}

void Comparison::end_step(GlobalRank rank, int step) {
  const std::scoped_lock lock(mutex_);
  OpenStep& open = hand_in(rank, step);
  if (++open.ranks_done < std::ssize(unsent_)) return;
  replicas_.forget_up_to(step);
  try {
    StepRecord record(pass_.catalogue, step, std::move(open.reports));
    checker_.check(record, *shares_);
    if (on_step_) on_step_(record);
  } catch (const std::exception&) {
    if (!failure_) failure_ = std::current_exception();
  }
  open_steps_.erase(step);
  next_step_ = step + 1;
}

bool Comparison::end_launch() {
  if (failure_) std::rethrow_exception(failure_);
  const Launch& launch = shares_->placement().launch();
  if (next_step_ > launch.last_step) return true;
  for (GlobalRank rank; rank.value < std::ssize(unsent_); ++rank.value) hand_in(rank, next_step_);
  StepRecord record(pass_.catalogue, next_step_, std::move(open_steps_[next_step_].reports));
  checker_.summarise_unfinished(record, launch);
  return false;
}

}  // namespace shardcheck
