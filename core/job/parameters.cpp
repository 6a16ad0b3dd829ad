#include "core/job/parameters.h"

#include <fmt/core.h>

#include "base/glob.h"

namespace shardcheck {
namespace {

class NetworkLister {
 public:
  explicit NetworkLister(const Model& model) : model_(model) {}

  std::vector<Parameter> list() && {
    const int table_split = model_.embedding_split == EmbeddingSplit::kVocab ? 0 : 1;
    next_.part = ModelPart::kEmbedding;
    add("embedding.weight", {model_.vocab, model_.hidden}, table_split);
    parameters_.back().tied = model_.tie_embeddings;
    add("embedding.position", {model_.seq, model_.hidden});
    next_.part = ModelPart::kLayer;
    for (next_.layer = 0; next_.layer < model_.layers; ++next_.layer) {
      add_layer(fmt::format("layers.{}.", next_.layer));
    }
    next_.part = ModelPart::kOutput;
    add_norm("final_norm");
    if (!model_.tie_embeddings) add("head.weight", {model_.vocab, model_.hidden}, table_split);
    return std::move(parameters_);
  }

 private:
  void add(std::string name, Shape shape, std::optional<int> split_dim = std::nullopt) {
    Parameter& parameter = parameters_.emplace_back(next_);
    parameter.name = std::move(name);
    parameter.shape = std::move(shape);
    parameter.split_dim = split_dim;
  }
  void add_norm(const std::string& name) {
    add(name + ".weight", {model_.hidden});
    add(name + ".bias", {model_.hidden});
  }
  void add_column_parallel(const std::string& name, int outputs) {
    add(name + ".weight", {outputs, model_.hidden}, 0);
    add(name + ".bias", {outputs}, 0);
  }
  void add_row_parallel(const std::string& name, int inputs) {
    add(name + ".weight", {model_.hidden, inputs}, 1);
    if (!next_.expert) add(name + ".bias", {model_.hidden});
  }
  void add_mlp(const std::string& prefix) {
    add_column_parallel(prefix + "up", model_.ffn);
    add_row_parallel(prefix + "down", model_.ffn);
  }
  void add_layer(const std::string& prefix) {
    add_norm(prefix + "attn_norm");
    for (const char* name : {"attn.q", "attn.k", "attn.v"}) {
      add_column_parallel(prefix + name, model_.hidden);
    }
    add_row_parallel(prefix + "attn.out", model_.hidden);
    add_norm(prefix + "mlp_norm");
    if (model_.experts == 0) return add_mlp(prefix + "mlp.");
    add(prefix + "mlp.router.weight", {model_.experts, model_.hidden});
    for (int expert = 0; expert < model_.experts; ++expert) {
      next_.expert = expert;
      add_mlp(fmt::format("{}mlp.experts.{}.", prefix, expert));
    }
    next_.expert.reset();
  }

  const Model& model_;
  Parameter next_;
  std::vector<Parameter> parameters_;
};

}  // namespace

std::vector<Parameter> list_parameters(const Job& job) {
  std::vector<Parameter> parameters;
  if (!job.model.optimizer_only()) parameters = NetworkLister(job.model).list();
  for (const BareParameter& bare : job.model.bare_parameters) {
    parameters.push_back({.name = bare.name,
                          .shape = bare.shape,
                          .split_dim = bare.split_dim,
                          .layer = static_cast<int>(parameters.size())});
  }
  for (Parameter& parameter : parameters) {
    parameter.trainable = matches_any(job.model.trainable, parameter.name);
    parameter.decays = !matches_any(job.optimizer.no_decay, parameter.name);
  }
  return parameters;
}

}  // namespace shardcheck
