#pragma once

#include "formats/onnx/operator.h"

// The rows of the steps that the loader makes up. No file can name them.

namespace hotgraph::onnx {

/// (x) gives x. Its readers are sent to x, so it stays only where x is absent.
extern const Operator kForward;
/// (x) gives the row-major positions of the elements that are not zero.
extern const Operator kPositions;

/// (condition) gives (then, else): a token for the branch that is taken, and null for the other.
extern const Operator kBranch;
/// (x) is a result leaving its branch: x, or null if the branch is not taken, even where x is a weight.
extern const Operator kLeave;
/// (the then result, the else result) gives the one that is not null.
extern const Operator kMerge;

/// (limit?, condition, state...) gives what a turn of the loop starts with: (counter, condition, state...).
extern const Operator kLoopStart;
/// (counter, condition, state...) takes what a turn ends with, and gives the same for the last turn.
extern const Operator kLoopEnd;

// A course is an int64 pair: an axis, and whether to go along it backwards.

/// (x, course) gives the sequence of x's rows.
extern const Operator kRows;
/// (what kPack gives, course, the result for an empty sequence) is the reverse.
extern const Operator kStack;

/// FlexAttention between its graphs: (q, k) gives the scores, (scores) the weights, and (weights, v, q) the result.
extern const Operator kFlexScores, kFlexWeights, kFlexResult;

/// The actions of these names.
extern const Operator kNewSequence, kInsert, kLength, kEach, kPack;

}  // namespace hotgraph::onnx
