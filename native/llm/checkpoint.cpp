#include "llm/checkpoint.h"

#include <cmath>
#include <set>

#include "base/text.h"
#include "formats/context.h"
#include "formats/gguf.h"
#include "formats/safetensors.h"
#include "llm/checkpoint/description.h"

namespace hotgraph::llm {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultContext = 4096;
/// RoPE takes positions as float32, which cannot tell larger ones apart.
constexpr int64_t kMaxContext = int64_t{1} << 24;

Quant parse_quantize(std::string_view name) {
  if (name.empty()) return Quant::None;
  if (name == "q8_0" || name == "Q8_0") return Quant::Q8_0;
  if (name == "q4_0" || name == "Q4_0") return Quant::Q4_0;
  fail<InputError>("quantize must be 'q8_0' or 'q4_0', not ", quote(name));
}

/// Finds the tensors that a description calls for, and makes constants of them.
class Assembler {
 public:
  Assembler(const Description& model, Weights& weights, Quant wanted)
      : model_(model), names_(model.names), weights_(weights), wanted_(wanted) {}

  Checkpoint checkpoint(int64_t context) {
    if (model_.heads % model_.kv_heads != 0) {
      fail<ModelError>(model_.heads, " attention heads cannot share ", model_.kv_heads, " key-value heads evenly");
    }
    Checkpoint result;
    result.info = info(context);
    result.heads = model_.heads;
    result.kv_heads = model_.kv_heads;
    result.head_size = model_.head_size;
    result.epsilon = static_cast<float>(model_.epsilon);
    result.embedding_scale = model_.architecture->gemma ? std::sqrt(static_cast<float>(model_.width)) : 1;
    result.attention_scale = static_cast<float>(model_.attention_scale);
    result.activation = model_.activation;

    add_embedding_and_head(result);
    const Rotation full = make_rotation(model_.rope, result.info.context);
    const Rotation windowed = make_rotation(model_.windowed_rope, result.info.context);
    for (const int64_t window : model_.windows) {
      const std::string prefix = cat(names_.layers, result.layers.size(), '.');
      Layer& layer = result.layers.emplace_back();
      layer.rotation = window > 0 ? windowed : full;
      layer.window = window < result.info.context ? window : 0;
      add_attention(prefix, layer);
      add_mlp(prefix, layer);
    }
    result.final_gain = gain(names_.final_norm, model_.width);
    weights_.check_all_taken();
    return result;
  }

 private:
  LanguageModelInfo info(int64_t context) const {
    std::set<int64_t> ends(model_.end_tokens.begin(), model_.end_tokens.end());
    // Files write -1, or leave an id from a larger vocabulary, where there is no such token.
    std::erase_if(ends, [&](int64_t id) { return id < 0 || id >= model_.vocabulary; });
    return {.architecture = std::string(model_.architecture->gguf_name),
            .vocabulary = model_.vocabulary,
            .context = context > 0 ? context : std::min(kDefaultContext, model_.trained_context),
            .trained_context = model_.trained_context,
            .end_tokens = {ends.begin(), ends.end()}};
  }

  void add_embedding_and_head(Checkpoint& result) {
    const Shape shape{model_.vocabulary, model_.width};
    const std::string embedding_name = names_.embedding + ".weight", head_name = names_.head + ".weight";
    const bool only_head = model_.may_tie && !weights_.has(embedding_name) && weights_.has(head_name);
    const StoredTensor embedding = weights_.take(only_head ? head_name : embedding_name, shape);
    result.head = result.embedding = make_matrix(embedding, wanted_);
    if (model_.may_tie && !weights_.has(head_name)) return;
    const StoredTensor head = weights_.take(head_name, shape);
    if (!same_matrix(embedding, head)) result.head = make_matrix(head, wanted_);
  }

  void add_attention(const std::string& prefix, Layer& layer) {
    const int64_t width = model_.width, size = model_.head_size;
    const int64_t queries = model_.heads * size, keys = model_.kv_heads * size;
    layer.attention_gain = gain(cat(prefix, names_.attention_norm), width);
    const std::optional<bool> biased = model_.query_key_value_bias;
    if (model_.architecture->fused) {
      const Stored all = stored(cat(prefix, names_.query_key_value), {queries + 2 * keys, width}, biased);
      layer.query = projection(all.rows(0, queries));
      layer.key = projection(all.rows(queries, keys));
      layer.value = projection(all.rows(queries + keys, keys));
    } else {
      layer.query = projection(stored(cat(prefix, names_.query), {queries, width}, biased));
      layer.key = projection(stored(cat(prefix, names_.key), {keys, width}, biased));
      layer.value = projection(stored(cat(prefix, names_.value), {keys, width}, biased));
    }
    if (model_.architecture->head_norms) {
      layer.query_gain = gain(cat(prefix, names_.query_norm), size);
      layer.key_gain = gain(cat(prefix, names_.key_norm), size);
    }
    layer.output = projection(stored(cat(prefix, names_.output), {width, queries}, model_.output_bias));
    if (model_.architecture->output_norms) {
      layer.attention_output_gain = gain(cat(prefix, names_.attention_output_norm), width);
    }
  }

  void add_mlp(const std::string& prefix, Layer& layer) {
    const int64_t width = model_.width, inner = model_.mlp_width;
    layer.mlp_gain = gain(cat(prefix, names_.mlp_norm), width);
    if (model_.architecture->fused) {
      const Stored both = stored(cat(prefix, names_.gate_up), {2 * inner, width}, model_.mlp_bias);
      layer.gate = projection(both.rows(0, inner));
      layer.up = projection(both.rows(inner, inner));
    } else {
      layer.gate = projection(stored(cat(prefix, names_.gate), {inner, width}, model_.mlp_bias));
      layer.up = projection(stored(cat(prefix, names_.up), {inner, width}, model_.mlp_bias));
    }
    layer.down = projection(stored(cat(prefix, names_.down), {width, inner}, model_.mlp_bias));
    if (model_.architecture->output_norms) layer.mlp_output_gain = gain(cat(prefix, names_.mlp_output_norm), width);
  }

  /// A projection that is still in its file.
  struct Stored {
    StoredTensor weight;
    std::optional<StoredTensor> bias;

    Stored rows(int64_t first, int64_t count) const {
      return {weight.rows(first, count), bias ? std::optional(bias->rows(first, count)) : std::nullopt};
    }
  };

  Stored stored(const std::string& name, const Shape& shape, std::optional<bool> biased) {
    Stored result{weights_.take(name + ".weight", shape), {}};
    const std::string bias = name + ".bias";
    if (biased.value_or(weights_.has(bias))) result.bias = weights_.take(bias, {shape[0]});
    if (result.bias && result.bias->format != Quant::None) {
      fail<UnsupportedError>("the tensor ", quote(bias), " is quantized, which is not supported for a bias");
    }
    return result;
  }

  Projection projection(const Stored& stored) const {
    return {make_matrix(stored.weight, wanted_), stored.bias ? make_vector(*stored.bias) : nullptr};
  }

  ConstantPtr gain(const std::string& name, int64_t size) {
    return make_vector(weights_.take(name + ".weight", {size}), model_.gain_offset);
  }

  const Description& model_;
  const TensorNames& names_;
  Weights& weights_;
  Quant wanted_;
};

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

std::set<std::string> names_with_extension(const fs::path& folder, std::string_view extension) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename().native();
    // macOS leaves a hidden twin beside each file on some file systems.
    if (name.ends_with(extension) && !name.starts_with("._")) names.insert(name);
  }
  return names;
}

bool is_shard(const fs::path& file) { return file.filename().native().find("-of-") != std::string::npos; }

/// The safetensors file or index that a path stands for.
fs::path find_safetensors(const fs::path& folder, const fs::path& given) {
  fs::path single = folder / "model.safetensors", index = folder / "model.safetensors.index.json";
  if (given != folder && given.extension() == ".safetensors") return is_shard(given) ? index : given;
  if (is_there(single) && given != index) return single;
  if (is_there(index)) return index;
  const std::set<std::string> found = names_with_extension(folder, ".safetensors");
  if (found.empty()) {
    fail<ModelError>(quote(folder.native()), " has no model.safetensors",
                     names_with_extension(folder, ".bin").empty() ? "" : ", and pickled .bin weights are not read");
  }
  return found.size() == 1 && !is_shard(*found.begin()) ? folder / *found.begin() : index;
}

Checkpoint from_transformers(const fs::path& folder, const fs::path& given, int64_t context, Quant wanted) {
  if (!is_there(folder / "config.json")) {
    const std::set<std::string> others = names_with_extension(folder, ".gguf");
    fail<ModelError>(quote(folder.native()), " has no config.json",
                     others.empty() ? "" : cat(": for GGUF, name the file itself, such as ", quote(*others.begin())));
  }
  Description model = describe_transformers(folder);
  Weights weights(read_safetensors(find_safetensors(folder, given)));
  try {
    model.names = transformers_names(*model.architecture, weights);
    return Assembler(model, weights, wanted).checkpoint(context);
  } catch (const Error&) {
    rethrow_in(printable(given.native()), Blame::Model);
  }
}

Checkpoint from_gguf(const fs::path& path, int64_t context, Quant wanted) {
  Gguf file = read_gguf(path);
  Weights weights(std::move(file.tensors));
  try {
    const Description model = describe_gguf(file.metadata, weights);
    Checkpoint checkpoint = Assembler(model, weights, wanted).checkpoint(context);
    checkpoint.metadata = std::move(file.metadata);
    return checkpoint;
  } catch (const Error&) {
    rethrow_in(printable(path.native()), Blame::Model);
  }
}

Checkpoint read_either(const fs::path& path, int64_t context, Quant wanted) {
  if (path.native().find('\0') == std::string::npos) {
    if (std::error_code ignored; fs::is_directory(path, ignored)) return from_transformers(path, path, context, wanted);
    if (is_there(path) && (path.extension() == ".safetensors" || path.extension() == ".json")) {
      return from_transformers(path.has_parent_path() ? path.parent_path() : ".", path, context, wanted);
    }
  }
  // This also reports a path that leads nowhere.
  return from_gguf(path, context, wanted);
}

}  // namespace

Checkpoint read_checkpoint(const fs::path& path, const LanguageModelOptions& options) {
  if (options.context < 0 || options.context > kMaxContext) {
    fail<InputError>("context must be from 1 to ", kMaxContext, " tokens, not ", options.context);
  }
  Checkpoint checkpoint = read_either(path, options.context, parse_quantize(options.quantize));
  checkpoint.name = printable(path.native());
  return checkpoint;
}

}  // namespace hotgraph::llm
