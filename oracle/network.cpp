#include "oracle/network.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <utility>

#include "oracle/attention.h"
#include "oracle/layers.h"
#include "oracle/mixture.h"

namespace shardcheck::oracle {
namespace {

// x + branch(norm(x)), or x alone for a microbatch that bypasses the block.
class Block {
 public:
  Block(const Pass& pass, const std::string& name, std::unique_ptr<Branch> branch)
      : name_(name), norm_(pass, name + "_norm"), branch_(std::move(branch)) {}

  Matrix forward(Pass& pass, Matrix input) {
    used_ = uses_block(pass.job(), pass.id(), name_);
    if (!used_) return input;
    return pass.stored(input + branch_->forward(pass, norm_.forward(pass, input)));
  }
  Matrix backward(Pass& pass, Matrix gradient) const {
    if (!used_) return gradient;
    return pass.stored(gradient + norm_.backward(pass, branch_->backward(pass, gradient)));
  }

 private:
  std::string name_;
  LayerNorm norm_;
  std::unique_ptr<Branch> branch_;
  bool used_ = true;
};

struct Loss {
  double value = 0;
  Matrix gradient;  // of the logits, with the backward scale
};

// One microbatch's share of the step's mean cross-entropy.
Loss cross_entropy(Pass& pass, const Matrix& logits, double labelled_tokens) {
  Rounder master(pass.query().rounding.master);
  Loss loss{0, softmax_rows(logits)};
  master.round(elements_of(loss.gradient));
  for (Index token = 0; token < logits.rows(); ++token) {
    const int label = pass.batch().labels[token];
    if (label == kNoLabel) {
      loss.gradient.row(token).setZero();
      continue;
    }
    const double top = logits.row(token).maxCoeff();
    double partition = 0;
    for (const double logit : logits.row(token)) partition += std::exp(logit - top);
    loss.value += master.rounded(std::log(partition) + (top - logits(token, label)));
    loss.gradient(token, label) -= 1;
  }
  loss.value = master.rounded(loss.value / labelled_tokens);
  loss.gradient = pass.stored(loss.gradient * (pass.query().backward_scale / labelled_tokens));
  return loss;
}

class Network {
 public:
  Network(const Pass& pass, const std::vector<Parameter>& parameters)
      : table_(pass.weight("embedding.weight")),
        positions_(pass.weight("embedding.position")),
        final_norm_(pass, "final_norm"),
        head_(pass.job().model.tie_embeddings ? table_ : pass.weight("head.weight")) {
    for (int layer = 0; layer < pass.job().model.layers; ++layer) add_layer(pass, layer);
    const auto first = std::ranges::find_if(parameters, &Parameter::trainable);
    if (first == parameters.end() || first->part == ModelPart::kOutput) {
      frozen_blocks_ = blocks_.size();
    } else if (first->part == ModelPart::kLayer) {
      frozen_blocks_ = kBlocksPerLayer * first->layer;
    }
  }

  Matrix forward(Pass& pass) {
    Matrix stream = embed(pass);
    for (Block& block : blocks_) stream = block.forward(pass, std::move(stream));
    features_ = final_norm_.forward(pass, std::move(stream));
    return pass.stored(product_abt(features_, head_.values));
  }

  void backward(Pass& pass, const Matrix& d_logits) const {
    Matrix gradient = final_norm_.backward(pass, pass.stored(product(d_logits, head_.values)));
    for (std::size_t i = blocks_.size(); i > frozen_blocks_; --i) {
      gradient = blocks_[i - 1].backward(pass, std::move(gradient));
    }
    if (positions_.trainable) pass.add_gradient(positions_, position_gradient(pass, gradient));
    if (head_.trainable) {
      Matrix d_head = product_atb(d_logits, features_);
      if (tied()) d_head = pass.stored(d_head) + pass.stored(lookup_gradient(pass, gradient));
      pass.add_gradient(head_, std::move(d_head));
    }
    if (table_.trainable && !tied()) pass.add_gradient(table_, lookup_gradient(pass, gradient));
  }

 private:
  static constexpr std::size_t kBlocksPerLayer = 2;

  bool tied() const { return head_.index == table_.index; }

  void add_layer(const Pass& pass, int layer) {
    const std::string attn = "layers." + std::to_string(layer) + ".attn";
    const std::string mlp = "layers." + std::to_string(layer) + ".mlp";
    blocks_.emplace_back(pass, attn, std::make_unique<Attention>(pass, attn));
    if (pass.job().model.experts > 0) {
      blocks_.emplace_back(pass, mlp, std::make_unique<Mixture>(pass, mlp, layer));
    } else {
      blocks_.emplace_back(pass, mlp, std::make_unique<Mlp>(pass, mlp, Biased::kYes));
    }
  }

  Matrix embed(Pass& pass) const {
    const Microbatch& batch = pass.batch();
    Matrix stream(std::ssize(batch.tokens), table_.values.cols());
    for (Index i = 0; i < stream.rows(); ++i) {
      stream.row(i) = table_.values.row(batch.tokens[i]) + positions_.values.row(i % batch.length);
    }
    return pass.stored(std::move(stream));
  }

  Matrix lookup_gradient(const Pass& pass, const Matrix& gradient) const {
    Matrix result = Matrix::Zero(table_.values.rows(), gradient.cols());
    for (Index i = 0; i < gradient.rows(); ++i) {
      result.row(pass.batch().tokens[i]) += gradient.row(i);
    }
    return result;
  }

  Matrix position_gradient(const Pass& pass, const Matrix& gradient) const {
    Matrix result = Matrix::Zero(positions_.values.rows(), gradient.cols());
    for (Index i = 0; i < gradient.rows(); ++i) {
      result.row(i % pass.batch().length) += gradient.row(i);
    }
    return result;
  }

  Weight table_;
  Weight positions_;
  std::vector<Block> blocks_;
  // The backward pass stops above the layers that lie below everything trainable. An overflow
  // there would reach no weight gradient, so it must not count towards the peak.
  std::size_t frozen_blocks_ = 0;
  LayerNorm final_norm_;
  Weight head_;
  Matrix features_;
};

}  // namespace

GradientSum network_gradients(const Job& job, const std::vector<Parameter>& parameters,
                              const TensorSet& weights, const GradientQuery& query,
                              std::int64_t labelled_tokens) {
  Pass pass(job, parameters, weights, query);
  Network network(pass, parameters);
  double total_loss = 0;
  for (int index = query.microbatches->first; index < query.microbatches->second; ++index) {
    pass.begin_microbatch(index);
    const Loss loss =
        cross_entropy(pass, network.forward(pass), static_cast<double>(labelled_tokens));
    total_loss += loss.value;
    network.backward(pass, loss.gradient);
  }
  return std::move(pass).finish(total_loss);
}

}  // namespace shardcheck::oracle
