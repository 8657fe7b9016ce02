#include "passes/passes.h"

#include <array>

#include "base/text.h"
#include "ir/infer.h"
#include "passes/float64.h"
#include "passes/phases.h"

namespace hotgraph {
namespace {

using namespace passes;

struct Phase {
  std::string_view name;
  bool optional;
  FloatTypes floats;
  void (*run)(Builder&, const Target&);
};

constexpr auto kPhases = std::to_array<Phase>({
    {"trace", false, FloatTypes::Exact,
     [](Builder& b, const Target& target) {
       b.graph().sort();
       avoid_float64(b, target);
     }},
    {"simplify", true, FloatTypes::Exact,
     [](Builder& b, const Target&) {
       keep_weights_quantized(b);
       simplify(b);
       merge_common_subexpressions(b.graph());
     }},
    {"recognise", true, FloatTypes::Exact,
     [](Builder& b, const Target&) {
       recognise_activations(b);
       recognise_norms(b);
       recognise_attention(b);
       recognise_log_softmax(b);
     }},
    {"decompose", false, FloatTypes::Exact, decompose},
    {"fuse", true, FloatTypes::Exact,
     [](Builder& b, const Target& target) {
       fuse_epilogues(b);
       fuse_linear_epilogues(b);
       merge_common_subexpressions(b.graph());
       merge_projections(b);
       fuse_linear_prologues(b);
       keep_activations_quantized(b, target);
       join_across_views(b);
       fuse_maps(b.graph(), target);
     }},
    {"precision", false, FloatTypes::Interchangeable,
     [](Builder& b, const Target& target) { choose_storage_types(b.graph(), target); }},
    {"layout", false, FloatTypes::Interchangeable,
     [](Builder& b, const Target& target) {
       choose_layouts(b.graph(), target);
       order_for_memory(b.graph());
     }},
    {"combine", true, FloatTypes::Interchangeable, combine_steps},
});

}  // namespace

std::vector<std::string_view> phase_names() {
  std::vector<std::string_view> names;
  names.reserve(kPhases.size());
  for (const Phase& phase : kPhases) names.push_back(phase.name);
  return names;
}

void run_passes(Builder& builder, const Target& target, std::string_view last) {
  if (!last.empty() && std::ranges::find(kPhases, last, &Phase::name) == kPhases.end()) {
    fail<InputError>("there is no phase ", quote(last), "; the phases are ", join(phase_names()));
  }
  builder.set_source(std::nullopt);
  builder.set_fold_weights(false);
  for (const Phase& phase : kPhases) {
    if (target.fuse || !phase.optional) phase.run(builder, target);
    if (target.verify) verify(builder.graph(), phase.floats);
    if (phase.name == last) return;
  }
}

}  // namespace hotgraph
