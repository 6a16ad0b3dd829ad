#include "check/text/lead_wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/spelling.h"
#include "check/text/phrases.h"

namespace shardcheck {
namespace {

std::string module_name(const std::string& path) {
  return path.empty() ? "the model" : "module " + path;
}

std::string wrong_input_text(const Lead& lead) {
  const std::string input = fmt::format("the input of {} to the {} at {}", name_ranks(lead.ranks),
                                        lead.subject, lead.site);
  if (lead.number == 0) return input + " is not its replica's gradient; the others' are theirs";
  return fmt::format("{} is {:.7g} times what the others' imply", input, lead.number);
}

std::string wrong_sum_text(const Lead& lead) {
  switch (lead.kind) {
    case Lead::Kind::kNeverSummed:
      return fmt::format("the sum over {} is never taken", lead.basis);
    case Lead::Kind::kSummedAgain:
      return fmt::format("the sum over {} is taken {} times", lead.basis, lead.number);
    case Lead::Kind::kWrongGroup:
      return fmt::format("the sum is over {}, where {} is due", lead.subject, lead.basis);
    case Lead::Kind::kWrongSum:
      return fmt::format("the result is not the sum over {} of what the ranks computed",
                         lead.basis);
    default:
      return fmt::format("the reduction over {} is {}, where sum is due", lead.basis, lead.subject);
  }
}

}  // namespace

std::string format_factor(double factor) {
  const double share = std::abs(factor - 1);
  const double hidden = share > 0 ? std::clamp(-std::log10(share), 0.0, 11.0) : 0;
  return fmt::format("{:.{}g}", factor, 4 + static_cast<int>(hidden));
}

std::string equal_quantities(double factor, const Quantities& quantities) {
  const auto is_near = [](double a, double b) { return std::abs(a - b) <= 1e-6 * b; };
  Words names;
  for (const auto& [name, value] : quantities) {
    if (value == 1) continue;
    if (is_near(factor, value)) names.push_back(name);
    if (is_near(factor, 1 / value)) names.push_back("1 / " + name);
  }
  return names.empty() ? "" : fmt::format(" (the factor equals {})", join(names, ", or "));
}

Detail word(const Lead& lead, const Quantities& quantities) {
  using enum Lead::Kind;
  switch (lead.kind) {
    case kOutputDeparts:
      return {"arises", fmt::format("in the forward pass: the output of {} is the first to depart, "
                                    "on {}",
                                    module_name(lead.subject), name_ranks(lead.ranks))};
    case kGradientDeparts:
      return {"arises", fmt::format("in the backward pass: the gradient of the output of {} is the "
                                    "first to depart, on {}",
                                    module_name(lead.subject), name_ranks(lead.ranks))};
    case kModulesAgree:
      return {"right", fmt::format("the outputs, and their gradients as far back as {}",
                                   module_name(lead.subject))};
    case kInputWrong:
      return {"arises", wrong_input_text(lead)};
    case kInputsAgree:
      return {"right", fmt::format("up to one factor, each rank's input to the {} at {}",
                                   lead.subject, lead.site)};
    case kLastWritten:
      return {"last written", "at " + lead.site};
    case kOptimizer:
      return {"arises", fmt::format("in {}.step at {}, whose weights and gradients were right",
                                    lead.subject, lead.site)};
    case kOptionDiffers:
      return {"options", fmt::format("{} on {}", lead.subject, name_ranks(lead.ranks))};
    case kEdited:
      return {"script", "changes gradients itself, at " + lead.site};
    case kIdleStep:
      return {"arises", "in an optimizer step that was taken before any forward pass"};
    case kLoaded:
      return {"arises",
              "in loading the optimizer: the oracle is the state that it had with these weights"};
    case kMoved:
      return {"arises", "between two steps: the oracle is what the last update left on every rank"};
    case kCoupled:
      return {"note", lead.subject + " works on each rank's own batch; SyncBatchNorm would not"};
    case kUneven:
      return {"note", fmt::format("one process weights the replicas' gradients as {}: a mean of "
                                  "means is not the mean if they count different numbers of terms",
                                  lead.subject)};
    case kLogicPass:
      return {"pass", fmt::format("logic, with {} widened to float64", lead.subject)};
    case kDoesNotFollow:
      return {"arises",
              fmt::format("on {}, whose {} is {} {}{}", name_ranks(lead.ranks), lead.subject,
                          lead.number == 0 ? "not" : format_factor(lead.number) + " times",
                          lead.basis, equal_quantities(lead.number, quantities))};
    case kNeverSummed:
    case kSummedAgain:
    case kWrongGroup:
    case kWrongOp:
    case kWrongSum:
      return {"arises", fmt::format("at {}, on {}: {}", lead.site, name_ranks(lead.ranks),
                                    wrong_sum_text(lead))};
    case kRerun:
      break;
  }
  return {"oracle", "the same script as one process, on the ranks' data and weights"};
}

std::string reference_text(const PhaseSummary& phase) {
  static const std::map<std::string_view, std::string_view> texts{
      {"replay", "the plain model"},
      {"rerun", "the script as one process"},
      {"optimizer", "the optimizer on whole tensors"},
      {"gradients", "the ranks' gradients"},
      {"masters", "the rounded masters"},
      {"replicas", "the other ranks"},
      {"itself", "its earlier value"}};
  const auto found = texts.find(phase.reference);
  return found != texts.end() ? std::string(found->second) : phase.reference;
}

}  // namespace shardcheck
