#pragma once

#include <cmath>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "oracle/layers.h"

namespace shardcheck::oracle {

class Attention final : public Branch {
 public:
  Attention(const Pass& pass, const std::string& name)
      : to_query_(pass, name + ".q"),
        to_key_(pass, name + ".k"),
        to_value_(pass, name + ".v"),
        to_output_(pass, name + ".out"),
        head_size_(pass.job().model.hidden / pass.job().model.heads),
        scale_(1 / std::sqrt(static_cast<double>(head_size_))) {}

  Matrix forward(Pass& pass, const Matrix& input) override {
    queries_ = to_query_.forward(pass, input);
    keys_ = to_key_.forward(pass, input);
    values_ = to_value_.forward(pass, input);
    heads_.clear();
    Matrix mixed(input.rows(), input.cols());
    for (Index token = 0; token < input.rows(); token += pass.batch().length) {
      for (Index column = 0; column < input.cols(); column += head_size_) {
        Head& head = heads_.emplace_back(Head{token, column, pass.batch().length, head_size_});
        head.probabilities = attend(pass, head);
        head.assign(mixed, product(head.probabilities, head.part_of(values_)));
      }
    }
    return to_output_.forward(pass, pass.stored(std::move(mixed)));
  }

  Matrix backward(Pass& pass, const Matrix& gradient) const override {
    const Matrix d_mixed = to_output_.backward(pass, gradient);
    Matrix d_queries(gradient.rows(), gradient.cols());
    Matrix d_keys(gradient.rows(), gradient.cols());
    Matrix d_values(gradient.rows(), gradient.cols());
    for (const Head& head : heads_) {
      Matrix d_probabilities =
          pass.stored(product_abt(head.part_of(d_mixed), head.part_of(values_)));
      const Matrix d_scores =
          pass.stored(softmax_rows_backward(head.probabilities, std::move(d_probabilities)));
      head.assign(d_queries, product(d_scores, head.part_of(keys_)));
      head.assign(d_keys, product_atb(d_scores, head.part_of(queries_)));
      head.assign(d_values, product_atb(head.probabilities, head.part_of(d_mixed)));
    }
    Matrix sum = to_value_.backward(pass, pass.stored(std::move(d_values)));
    sum = pass.stored(sum + to_key_.backward(pass, pass.stored(d_keys * scale_)));
    return pass.stored(sum + to_query_.backward(pass, pass.stored(d_queries * scale_)));
  }

 private:
  // One head of one sequence: a block of each [tokens, hidden] matrix.
  struct Head {
    Index token;
    Index column;
    Index length;
    Index width;
    Matrix probabilities;

    Eigen::Block<const Matrix> part_of(const Matrix& whole) const {
      return whole.block(token, column, length, width);
    }
    void assign(Matrix& whole, const Matrix& part) const {
      whole.block(token, column, length, width) = part;
    }
  };

  Matrix attend(Pass& pass, const Head& head) const {
    Matrix scores = pass.stored(product_abt(head.part_of(queries_), head.part_of(keys_)) * scale_);
    if (pass.job().model.causal) {
      scores.triangularView<Eigen::StrictlyUpper>().setConstant(
          -std::numeric_limits<double>::infinity());
    }
    return pass.stored(softmax_rows(std::move(scores)));
  }

  Linear to_query_;
  Linear to_key_;
  Linear to_value_;
  Linear to_output_;
  Index head_size_;
  double scale_;
  Matrix queries_;
  Matrix keys_;
  Matrix values_;
  std::vector<Head> heads_;
};

}  // namespace shardcheck::oracle
