// What a job knows of each optimizer, but for its update: engine/ and oracle/ each write that.
#pragma once

#include <array>
#include <string>

#include "base/names.h"
#include "base/shape.h"

namespace shardcheck {

enum class OptimizerKind : std::uint8_t { kSgd, kAdamW, kLamb, kAdafactor, kCame, kMuon };
constexpr auto names_of(OptimizerKind /*unused*/) {
  return std::array{"sgd", "adamw", "lamb", "adafactor", "came", "muon"};
}

enum class MuonLrRule : std::uint8_t { kOriginal, kMatchRmsAdamW };
constexpr auto names_of(MuonLrRule /*unused*/) { return std::array{"original", "match_rms_adamw"}; }

// The options of all kinds; each kind reads its own.
struct Optimizer {
  OptimizerKind kind = OptimizerKind::kAdamW;
  double lr = 1e-3;
  double weight_decay = 0.01;
  std::vector<std::string> no_decay;  // globs
  double clip_norm = 1;               // 0: the norm is computed but nothing is clipped

  std::array<double, 3> betas{0.9, 0.999, 0.9999};  // AdamW, LAMB, CAME; Muon's vectors
  double eps = 1e-8;                                // Adafactor and CAME: the first of the pair
  double eps2 = 0;                                  // Adafactor, CAME
  bool amsgrad = false;                             // AdamW
  bool bias_correction = false;                     // LAMB
  double momentum = 0;                              // SGD, Muon
  double dampening = 0;                             // SGD
  bool nesterov = false;                            // SGD, Muon
  double beta2_decay = -0.8;                        // Adafactor
  double update_clip = 1;                           // Adafactor's `d`, CAME's `clip_threshold`
  int ns_steps = 5;                                 // Muon, as are the next two
  std::array<double, 3> ns_coefficients{3.4445, -4.775, 2.0315};
  MuonLrRule adjust_lr = MuonLrRule::kOriginal;
};

// Muon hands vectors to AdamW with this epsilon; its own `eps` guards the matrix norm.
constexpr double kMuonVectorEpsilon = 1e-8;

struct OptimizerInfo {
  std::string_view options;  // the scenario's keys, beyond those that all kinds take
  Optimizer defaults;
  bool elementwise = false;  // so a shard's update is its holder's own work
};

OptimizerInfo info_of(OptimizerKind kind, double machine_epsilon = 0);

enum class StateForm : std::uint8_t { kPerElement, kPerRow, kPerCol };

struct StateSpec {
  std::string key;  // as in the optimizer's published implementation
  StateForm form = StateForm::kPerElement;
  Shape shape;
};

struct Parameter;

// Empty for a frozen parameter. Elsewhere a state is known by its index in this list.
std::vector<StateSpec> list_states(const Optimizer& optimizer, const Parameter& parameter);

}  // namespace shardcheck
