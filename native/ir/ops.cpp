#include "ir/ops.h"

#include "base/overloaded.h"
#include "base/text.h"
#include "ir/constant.h"
#include "ir/key.h"

namespace hotgraph {
namespace {

template <class Enum>
std::string_view nth(Enum value, std::initializer_list<std::string_view> names) {
  return names.begin()[static_cast<size_t>(value)];
}

std::string describe(const op::Epilogue& epilogue) {
  std::string text;
  if (epilogue.scale != 1) text += cat(" scale=", epilogue.scale);
  text += nth(epilogue.activation, {"", " relu", " clamp", " gelu", " gelu_tanh", " silu", " sigmoid", " tanh",
                                    " hard_swish", " leaky_relu"});
  return text;
}

std::string describe(const op::Window& window) {
  const auto unless = [](int64_t usual, std::string_view name, const Dims& dims) {
    return dims == Dims::filled(dims.size(), usual) ? "" : cat(' ', name, '=', join(dims, ","));
  };
  return cat(' ', join(window.size, "x"), unless(1, "stride", window.strides), unless(1, "dilation", window.dilations),
             unless(0, "pad", window.pad_before + window.pad_after));
}

std::string describe(const ScalarProgram& program) {
  std::string text;
  for (const Instruction& instruction : program) {
    if (info_of(instruction.op).arity > 0) text += cat(' ', info_of(instruction.op).name);
  }
  return text.empty() ? " copy" : text;
}

void add(std::string& key, const op::Epilogue& e) {
  add_to_key(key, e.scale, e.activation, e.low, e.high, e.residual_last);
}
void add(std::string& key, const op::Window& w) {
  add_to_key(key, w.size, w.strides, w.dilations, w.pad_before, w.pad_after);
}

}  // namespace

op::Map copy_map(DType dtype) { return {{Instruction{.op = ScalarOp::Input, .type = dtype}}}; }

std::string describe(const Op& op) {
  return std::visit(
      Overloaded{
          [](const op::Input& o) { return cat("Input ", o.index); },
          [](const op::Const& o) {
            if (const auto& value = o.value->uniform()) return cat("Const ", value->real);
            return cat(o.value->is_weight() ? "Weight" : "Const");
          },
          [](const op::Reshape&) { return cat("Reshape"); },
          [](const op::Permute& o) { return cat("Permute ", o.order); },
          [](const op::Slice& o) { return cat("Slice axis=", o.axis, " start=", o.start, " step=", o.step); },
          [](const op::Broadcast&) { return cat("Broadcast"); },
          [](const op::Concat& o) { return cat("Concat axis=", o.axis); },
          [](const op::Map& o) { return cat("Map", describe(o.program)); },
          [](const op::Iota&) { return cat("Iota"); },
          [](const op::Reduce& o) {
            return cat("Reduce ", nth(o.kind, {"sum", "mean", "product", "max", "min", "argmax", "argmin"}));
          },
          [](const op::Scan&) { return cat("Scan"); },
          [](const op::Sort& o) { return cat("Sort ", o.descending ? "descending" : "ascending"); },
          [](const op::Gather& o) { return cat("Gather axis=", o.axis, o.elementwise ? " elementwise" : ""); },
          [](const op::Scatter& o) {
            return cat("Scatter axis=", o.axis, nth(o.kind, {"", " add", " mul", " max", " min"}));
          },
          [](const op::MatMul& o) { return cat("MatMul", describe(o.epilogue)); },
          [](const op::Conv& o) {
            return cat("Conv", describe(o.window), o.groups > 1 ? cat(" groups=", o.groups) : "", describe(o.epilogue),
                       o.shuffle > 1 ? cat(" shuffle=", o.shuffle) : "");
          },
          [](const op::Pool& o) { return cat("Pool ", nth(o.kind, {"max", "average"}), describe(o.window)); },
          [](const op::Norm& o) {
            return cat("Norm ", o.centre ? "layer" : "rms", o.groups > 0 ? cat(" groups=", o.groups) : "",
                       describe(op::Epilogue{.activation = o.activation}));
          },
          [](const op::Softmax&) { return cat("Softmax"); },
          [](const op::Lookup& o) { return cat("Lookup ", info_of(o.format).name); },
          [](const op::Linear& o) { return cat("Linear", describe(op::Epilogue{.activation = o.gate})); },
          [](const op::CachedAttention& o) {
            return cat("CachedAttention", o.window > 0 ? cat(" window=", o.window) : "");
          },
          [](const op::Sample&) { return cat("Sample"); },
          [](const op::Calibrate&) { return cat("Calibrate"); },
          [](const op::IntegerProduct& o) {
            return cat("IntegerProduct", o.window ? describe(*o.window) : "", describe(o.epilogue));
          },
          [](const op::BlockProduct& o) {
            return cat("BlockProduct bits=", o.bits, " block=", o.block, describe(o.epilogue));
          },
          [](const op::Recurrence& o) {
            return cat("Recurrence ", nth(o.kind, {"plain", "gru", "lstm"}), o.reverse ? " reverse" : "");
          },
          [](const op::Tick&) { return cat("Tick"); },
          [](const op::Suppress&) { return cat("Suppress"); },
          [](const op::Reinterpret&) { return cat("Reinterpret"); },
          [](const op::RegionPool& o) { return cat("RegionPool ", nth(o.kind, {"average", "largest_term", "max"})); },
          [](const op::Attention& o) {
            return cat("Attention", o.causal ? " causal" : "", o.zero_masked_rows ? " guarded" : "");
          },
          [](const op::GatedProduct& o) { return describe(o.product); },
          [](const op::NormedConv& o) { return cat(describe(o.conv), " and ", describe(o.norm)); },
          [](const op::RotatedNorm& o) { return cat(describe(o.norm), " rotated"); }},
      op);
}

void append_key(std::string& key, const Op& op) {
  add_to_key(key, static_cast<uint8_t>(op.index()));
  std::visit(Overloaded{[&](const op::Input& o) { add_to_key(key, o.index); },
                        [&](const op::Const& o) { o.value->append_key(key); },
                        [&](const op::Reshape& o) { add_to_key(key, o.shape); },
                        [&](const op::Permute& o) { add_to_key(key, o.order); },
                        [&](const op::Slice& o) { add_to_key(key, o.axis, o.start, o.count, o.step); },
                        [&](const op::Broadcast& o) { add_to_key(key, o.shape); },
                        [&](const op::Concat& o) { add_to_key(key, o.axis); },
                        [&](const op::Map& o) {
                          add_to_key(key, o.program.size());
                          for (const Instruction& i : o.program) {
                            add_to_key(key, i.op, i.type, i.operands[0], i.operands[1], i.operands[2]);
                            if (i.op == ScalarOp::Literal) add_to_key(key, i.literal.real, i.literal.integer);
                          }
                        },
                        [&](const op::Iota& o) { add_to_key(key, o.count); },
                        [&](const op::Reduce& o) { add_to_key(key, o.kind, o.axes); },
                        [&](const op::Scan&) {},
                        [&](const op::Sort& o) { add_to_key(key, o.count, o.descending); },
                        [&](const op::Gather& o) { add_to_key(key, o.axis, o.elementwise); },
                        [&](const op::Scatter& o) { add_to_key(key, o.axis, o.kind); },
                        [&](const op::MatMul& o) {
                          add(key, o.epilogue);
                          add_to_key(key, o.fp8);
                        },
                        [&](const op::Conv& o) {
                          add(key, o.window);
                          add(key, o.epilogue);
                          add_to_key(key, o.groups, o.shuffle);
                        },
                        [&](const op::Pool& o) {
                          add(key, o.window);
                          add_to_key(key, o.kind, o.ceil_mode, o.count_padding);
                        },
                        [&](const op::Norm& o) { add_to_key(key, o.centre, o.epsilon, o.activation, o.groups); },
                        [&](const op::Softmax&) {},
                        [&](const op::Lookup& o) { add_to_key(key, o.format); },
                        [&](const op::Linear& o) {
                          add_to_key(key, o.formats[0], o.formats[1], o.formats[2], o.epsilon, o.gate);
                        },
                        [&](const op::CachedAttention& o) {
                          add_to_key(key, o.scale, o.window, o.magnitude, o.interleaved, o.epsilon);
                        },
                        [&](const op::Sample& o) { add_to_key(key, o.advance); },
                        [&](const op::Calibrate&) {},
                        [&](const op::IntegerProduct& o) {
                          add(key, o.window.value_or(op::Window{}));
                          add(key, o.epilogue);
                        },
                        [&](const op::BlockProduct& o) {
                          add_to_key(key, o.bits, o.block);
                          add(key, o.epilogue);
                        },
                        [&](const op::Recurrence& o) {
                          add_to_key(key, o.kind, o.reverse, o.linear_before_reset, o.input_forget, o.clip);
                          for (const op::Squash& f : o.functions) add_to_key(key, f.kind, f.alpha, f.beta);
                        },
                        [&](const op::Tick& o) { add_to_key(key, &o); },
                        [&](const op::Suppress& o) { add_to_key(key, o.count); },
                        [&](const op::Reinterpret& o) { add_to_key(key, o.dtype); },
                        [&](const op::RegionPool& o) {
                          add_to_key(key, o.kind, o.half_pixel, o.height, o.width, o.samples, o.scale);
                        },
                        [&](const op::Attention& o) { add_to_key(key, o.scale, o.causal, o.zero_masked_rows); },
                        [&](const op::GatedProduct& o) { append_key(key, o.product); },
                        [&](const op::NormedConv& o) {
                          append_key(key, o.conv);
                          append_key(key, o.norm);
                        },
                        [&](const op::RotatedNorm& o) {
                          append_key(key, o.norm);
                          add_to_key(key, o.interleaved);
                        }},
             op);
}

}  // namespace hotgraph
