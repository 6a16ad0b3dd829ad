// What the layers of the network share while they answer one GradientQuery.
#pragma once

#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/job/inputs.h"
#include "core/job/reference.h"
#include "oracle/gradient_sum.h"
#include "oracle/product.h"
#include "oracle/rounding.h"

namespace shardcheck::oracle {

inline std::span<double> elements_of(Matrix& matrix) {
  return {matrix.data(), static_cast<std::size_t>(matrix.size())};
}

// A view of one parameter. A vector is one row.
struct Weight {
  Eigen::Map<const Matrix> values;
  std::size_t index;
  bool trainable;
};

class Pass {
 public:
  Pass(const Job& job, const std::vector<Parameter>& parameters, const TensorSet& weights,
       const GradientQuery& query)
      : job_(job),
        parameters_(parameters),
        weights_(weights),
        query_(query),
        working_(query.rounding.working),
        sum_(parameters) {
    for (std::size_t i = 0; i < parameters.size(); ++i) index_of_[parameters[i].name] = i;
  }

  const Job& job() const { return job_; }
  const GradientQuery& query() const { return query_; }
  MicrobatchId id() const { return id_; }
  const Microbatch& batch() const { return batch_; }

  // For the constructors of layers: nothing is looked up by name once microbatches run.
  Weight weight(const std::string& name) const {
    const std::size_t index = index_of_.at(name);
    const Parameter& parameter = parameters_[index];
    const Index rows = parameter.is_matrix() ? parameter.rows() : 1;
    return {{weights_[index].data(), rows, parameter.size() / rows}, index, parameter.trainable};
  }

  void begin_microbatch(int index) {
    id_ = {query_.step, index};
    batch_ = make_microbatch(job_, id_);
  }

  // Marks a place where a framework writes a tensor in the working type.
  Matrix stored(Matrix tensor) {
    working_.round(elements_of(tensor));
    return tensor;
  }
  double stored(double value) { return working_.rounded(value); }

  // Takes the whole of this microbatch's gradient for `weight`.
  void add_gradient(const Weight& weight, Matrix gradient) {
    working_.round(elements_of(gradient));
    sum_.add(weight.index, elements_of(gradient));
  }

  void note_regret(double regret) { sum_.routing_regret = std::max(sum_.routing_regret, regret); }

  GradientSum finish(double loss) && {
    sum_.loss = loss;
    sum_.peak = working_.peak();
    return std::move(sum_);
  }

 private:
  const Job& job_;
  const std::vector<Parameter>& parameters_;
  const TensorSet& weights_;
  const GradientQuery& query_;
  std::map<std::string, std::size_t> index_of_;
  MicrobatchId id_;
  Microbatch batch_;
  Rounder working_;
  GradientSum sum_;
};

}  // namespace shardcheck::oracle
