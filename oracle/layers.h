// The plain layers. Each forward() keeps what the backward() that follows it needs; backward()
// takes the gradient of the output and returns that of the input.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>
#include <optional>
#include <string>
#include <utility>

#include "base/vectors.h"
#include "oracle/pass.h"

namespace shardcheck::oracle {

inline Matrix softmax_rows(Matrix scores) {
  for (auto row : scores.rowwise()) row.array() -= row.maxCoeff();
  vectorised([elements = elements_of(scores)] {
    // A masked score would send a whole vector down exp's slow path.
    for (double& score : elements) {
      const bool masked = score < -std::numeric_limits<double>::max();
      const double odds = std::exp(masked ? 0 : score);
      score = masked ? 0 : odds;
    }
  });
  for (auto row : scores.rowwise()) row /= row.sum();
  return scores;
}

inline Matrix softmax_rows_backward(const Matrix& probabilities, Matrix gradient) {
  for (Index i = 0; i < gradient.rows(); ++i) {
    gradient.row(i).array() -= gradient.row(i).dot(probabilities.row(i));
  }
  gradient.array() *= probabilities.array();
  return gradient;
}

class Bias {
 public:
  Bias(const Pass& pass, const std::string& owner) : bias_(pass.weight(owner + ".bias")) {}

  Matrix forward(Pass& pass, Matrix input) const {
    input.rowwise() += bias_.values.row(0);
    return pass.stored(std::move(input));
  }
  // The gradient passes through unchanged.
  void backward(Pass& pass, const Matrix& gradient) const {
    if (bias_.trainable) pass.add_gradient(bias_, gradient.colwise().sum());
  }

 private:
  Weight bias_;
};

enum class Biased : bool { kNo, kYes };

class Linear {
 public:
  Linear(const Pass& pass, const std::string& name, Biased biased = Biased::kYes)
      : weight_(pass.weight(name + ".weight")), transposed_(weight_.values.transpose()) {
    if (biased == Biased::kYes) bias_.emplace(pass, name);
  }

  Matrix forward(Pass& pass, const Matrix& input) {
    input_ = input;
    Matrix output = pass.stored(product(input, transposed_));
    if (bias_) output = bias_->forward(pass, std::move(output));
    return output;
  }
  Matrix backward(Pass& pass, const Matrix& gradient) const {
    if (bias_) bias_->backward(pass, gradient);
    if (weight_.trainable) pass.add_gradient(weight_, product_atb(gradient, input_));
    return pass.stored(product(gradient, weight_.values));
  }

 private:
  Weight weight_;
  Matrix transposed_;
  std::optional<Bias> bias_;
  Matrix input_;
};

class LayerNorm {
 public:
  LayerNorm(const Pass& pass, const std::string& name)
      : gain_(pass.weight(name + ".weight")), bias_(pass, name) {}

  Matrix forward(Pass& pass, Matrix input) {
    const auto width = static_cast<double>(input.cols());
    deviations_.resize(input.rows());
    for (Index i = 0; i < input.rows(); ++i) {
      auto row = input.row(i);
      row.array() -= row.mean();
      deviations_[i] = std::sqrt(row.squaredNorm() / width + kLayerNormEpsilon);
      row /= deviations_[i];
    }
    normalised_ = pass.stored(std::move(input));
    return bias_.forward(pass, times_gain(normalised_));
  }

  Matrix backward(Pass& pass, const Matrix& gradient) const {
    bias_.backward(pass, gradient);
    if (gain_.trainable) {
      pass.add_gradient(gain_, gradient.cwiseProduct(normalised_).colwise().sum());
    }
    Matrix result = pass.stored(times_gain(gradient));
    const auto width = static_cast<double>(result.cols());
    for (Index i = 0; i < result.rows(); ++i) {
      auto row = result.row(i);
      const double mean = row.mean();
      const double along = row.dot(normalised_.row(i)) / width;
      row.array() = (row.array() - mean - along * normalised_.row(i).array()) / deviations_[i];
    }
    return pass.stored(std::move(result));
  }

 private:
  Matrix times_gain(Matrix tensor) const {
    tensor.array().rowwise() *= gain_.values.row(0).array();
    return tensor;
  }

  Weight gain_;
  Bias bias_;
  Matrix normalised_;
  Values deviations_;
};

// What a residual block adds to its input.
class Branch {
 public:
  virtual ~Branch() = default;
  virtual Matrix forward(Pass& pass, const Matrix& input) = 0;
  virtual Matrix backward(Pass& pass, const Matrix& gradient) const = 0;
};

class Mlp final : public Branch {
 public:
  Mlp(const Pass& pass, const std::string& name, Biased down_biased)
      : up_(pass, name + ".up"), down_(pass, name + ".down", down_biased) {}

  Matrix forward(Pass& pass, const Matrix& input) override {
    Matrix hidden = up_.forward(pass, input);
    slopes_.resizeLike(hidden);
    vectorised([values = elements_of(hidden), slopes = elements_of(slopes_)] {
      constexpr double kRootHalf = 1 / std::numbers::sqrt2;
      for (std::size_t i = 0; i < values.size(); ++i) {
        const double x = values[i];
        const double normal_cdf = std::erfc(-x * kRootHalf) / 2;
        const double normal_pdf = std::exp(-x * x / 2) * (kRootHalf * std::numbers::inv_sqrtpi);
        values[i] = x * normal_cdf;
        slopes[i] = normal_cdf + x * normal_pdf;
      }
    });
    return down_.forward(pass, pass.stored(std::move(hidden)));
  }
  Matrix backward(Pass& pass, const Matrix& gradient) const override {
    return up_.backward(pass, pass.stored(down_.backward(pass, gradient).cwiseProduct(slopes_)));
  }

 private:
  Linear up_;
  Linear down_;
  Matrix slopes_;  // of GELU
};

}  // namespace shardcheck::oracle
