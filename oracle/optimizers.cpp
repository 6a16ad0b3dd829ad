// The six update rules; docs/oracle.md names the implementation that each follows. As in PyTorch,
// scalar coefficients are worked out in double and then meet the tensors in the tensors' type.
#include "oracle/optimizers.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <map>
#include <string>

namespace shardcheck::oracle {
namespace {

template <class Real>
class Rules {
 public:
  explicit Rules(const ParameterUpdate& update)
      : options_(update.optimizer),
        is_matrix_(update.parameter.is_matrix()),
        count_(update.count),
        decay_(update.parameter.decays ? options_.weight_decay : 0),
        gradient_(load(update.gradient, update.parameter.rows())),
        weights_(load(update.weights, update.parameter.rows())) {}

  static void apply(const ParameterUpdate& update) {
    Rules rules(update);
    const std::vector<StateSpec> specs = list_states(update.optimizer, update.parameter);
    for (std::size_t i = 0; i < specs.size(); ++i) {
      const bool one_row = specs[i].form == StateForm::kPerCol;
      rules.states_[specs[i].key] = load(update.states[i], one_row ? 1 : update.parameter.rows());
    }
    rules.step();
    for (std::size_t i = 0; i < specs.size(); ++i)
      save(rules.state(specs[i].key), update.states[i]);
    save(rules.weights_, update.weights);
  }

 private:
  using Array = Eigen::Array<Real, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

  static Array load(const Values& values, Eigen::Index rows) {
    Array array(rows, std::ssize(values) / rows);
    std::transform(values.begin(), values.end(), array.data(), real);
    return array;
  }
  static void save(const Array& array, Values& values) {
    std::copy_n(array.data(), array.size(), values.begin());
  }
  static Real real(double value) { return static_cast<Real>(value); }

  // Eigen's own sqrt is approximate in float, and takes subnormals for zero.
  static Array root(Array array) {
    for (Eigen::Index i = 0; i < array.size(); ++i) array(i) = std::sqrt(array(i));
    return array;
  }
  // Scaled first, so that no square leaves the range of Real.
  static double norm(const Array& array) {
    const Real largest = array.abs().maxCoeff();
    return largest == 0 ? 0 : largest * std::sqrt((array / largest).square().sum());
  }
  static double rms(const Array& array) {
    return norm(array) / std::sqrt(static_cast<double>(array.size()));
  }
  static Array times(const Array& a, const Array& b) { return (a.matrix() * b.matrix()).array(); }
  static Array row_means(const Array& array) { return array.rowwise().mean(); }
  static Array col_means(const Array& array) { return array.colwise().mean(); }

  Array& state(const std::string& key) { return states_.at(key); }

  // Moves a state towards `sample`, keeping the share `beta` of it.
  const Array& average(const std::string& key, const Array& sample, double beta) {
    Array& mean = state(key);
    mean = real(beta) * mean + real(1 - beta) * sample;
    return mean;
  }
  double warmed_up(double beta) const { return 1 - std::pow(beta, count_); }
  void decay_weights() { weights_ *= real(1 - options_.lr * decay_); }
  void descend(double rate, const Array& direction) { weights_ -= real(rate) * direction; }
  Array rms_clipped(const Array& direction) const {
    return direction / real(std::max(1.0, rms(direction) / options_.update_clip));
  }

  void step() {
    switch (options_.kind) {
      case OptimizerKind::kSgd:
        return sgd();
      case OptimizerKind::kAdamW:
        return adamw(options_.eps, options_.amsgrad);
      case OptimizerKind::kLamb:
        return lamb();
      case OptimizerKind::kAdafactor:
        return adafactor();
      case OptimizerKind::kCame:
        return came();
      case OptimizerKind::kMuon:
        return is_matrix_ ? muon() : adamw(kMuonVectorEpsilon, /*amsgrad=*/false);
    }
  }

  void sgd() {
    Array direction = gradient_ + real(decay_) * weights_;
    if (options_.momentum != 0) {
      const Real momentum = real(options_.momentum);
      Array& buffer = state("momentum_buffer");
      // The first gradient enters whole, whatever the dampening.
      buffer = momentum * buffer + real(count_ == 1 ? 1 : 1 - options_.dampening) * direction;
      direction = options_.nesterov ? Array(direction + momentum * buffer) : buffer;
    }
    descend(options_.lr, direction);
  }

  void adamw(double epsilon, bool amsgrad) {
    const Array& first = average("exp_avg", gradient_, options_.betas[0]);
    Array second = average("exp_avg_sq", gradient_.square(), options_.betas[1]);
    if (amsgrad) {
      second = second.max(state("max_exp_avg_sq"));
      state("max_exp_avg_sq") = second;
    }
    const Array spread = root(second) / real(std::sqrt(warmed_up(options_.betas[1])));
    decay_weights();
    descend(options_.lr / warmed_up(options_.betas[0]), first / (spread + real(epsilon)));
  }

  void lamb() {
    const Array& first = average("exp_avg", gradient_, options_.betas[0]);
    const Array& second = average("exp_avg_sq", gradient_.square(), options_.betas[1]);
    const Array direction = first / (root(second) + real(options_.eps)) + real(decay_) * weights_;
    const double weight_norm = norm(weights_);
    const double direction_norm = norm(direction);
    double rate = options_.lr;
    if (weight_norm != 0 && direction_norm != 0) rate *= weight_norm / direction_norm;
    if (options_.bias_correction) {
      rate *= std::sqrt(warmed_up(options_.betas[1])) / warmed_up(options_.betas[0]);
    }
    descend(rate, direction);
  }

  // The roots come before the outer product, and the floor after: in float both the product and
  // the square of a small eps would underflow.
  Array adafactor_spread() {
    const double beta = 1 - std::pow(count_, options_.beta2_decay);
    const Array squares = gradient_.square();
    if (!is_matrix_) return root(average("variance", squares, beta));
    const Array& rows = average("row_var", row_means(squares), beta);
    const Array& cols = average("col_var", col_means(squares), beta);
    return times(root(rows / std::max(rows.mean(), real(options_.eps))), root(cols));
  }

  void adafactor() {
    const double rate =
        std::max(options_.eps2, rms(weights_)) * std::min(options_.lr, 1 / std::sqrt(count_));
    decay_weights();
    descend(rate, rms_clipped(gradient_ / adafactor_spread().max(real(options_.eps))));
  }

  // Divides `tensor` by the root of a rank-one running estimate of `squares`. One factor at a
  // time, since their product can leave the range of float where a row and a column are zero.
  Array over_factored_root(Array tensor, const std::string& key, const Array& squares,
                           double beta) {
    const Array& rows = average(key + "_row", row_means(squares), beta);
    const Array row_roots = root(rows) / std::sqrt(rows.mean());
    const Array col_roots = root(average(key + "_col", col_means(squares), beta));
    for (Eigen::Index i = 0; i < tensor.rows(); ++i) {
      tensor.row(i) = tensor.row(i) / row_roots(i) / col_roots.row(0);
    }
    return tensor;
  }

  void came() {
    const auto [beta1, beta2, beta3] = options_.betas;
    const Array squares = gradient_.square() + real(options_.eps);
    const Array normalised =
        rms_clipped(is_matrix_ ? over_factored_root(gradient_, "exp_avg_sq", squares, beta2)
                               : Array(gradient_ / root(average("exp_avg_sq", squares, beta2))));
    Array direction = average("exp_avg", normalised, beta1);
    if (is_matrix_) {
      const Array instability = (normalised - direction).square() + real(options_.eps2);
      direction = over_factored_root(direction, "exp_avg_res", instability, beta3);
    }
    decay_weights();
    descend(options_.lr, direction);
  }

  // Newton-Schulz iteration, on a matrix with no more rows than columns.
  Array orthogonalised(Array wide) const {
    const auto [a, b, c] = options_.ns_coefficients;
    wide /= real(std::max(norm(wide), options_.eps));
    for (int round = 0; round < options_.ns_steps; ++round) {
      const Array gram = times(wide, wide.transpose());
      wide = real(a) * wide + times(real(b) * gram + real(c) * times(gram, gram), wide);
    }
    return wide;
  }

  void muon() {
    const double momentum = options_.momentum;
    Array direction = average("momentum_buffer", gradient_, momentum);
    if (options_.nesterov) direction = real(1 - momentum) * gradient_ + real(momentum) * direction;
    const auto rows = static_cast<double>(direction.rows());
    const auto cols = static_cast<double>(direction.cols());
    direction = rows > cols ? Array(orthogonalised(direction.transpose()).transpose())
                            : orthogonalised(direction);
    const double adjustment = options_.adjust_lr == MuonLrRule::kOriginal
                                  ? std::sqrt(std::max(1.0, rows / cols))
                                  : 0.2 * std::sqrt(std::max(rows, cols));
    decay_weights();
    descend(options_.lr * adjustment, direction);
  }

  const Optimizer& options_;
  bool is_matrix_;
  int count_;
  double decay_;
  Array gradient_;
  Array weights_;
  std::map<std::string, Array> states_;
};

}  // namespace

void update_parameter(const ParameterUpdate& update, DType arithmetic) {
  if (arithmetic == DType::kFp64) return Rules<double>::apply(update);
  Rules<float>::apply(update);
}

}  // namespace shardcheck::oracle
