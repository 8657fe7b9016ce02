"""Ranks sentences by how close they are in meaning to a query, with all-MiniLM-L6-v2.

usage: python examples/rank_sentences.py [QUERY [SENTENCE...]]     needs huggingface_hub and tokenizers<1
"""

import statistics
import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import hotgraph as hg

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 512
QUERY = "How do I make my neural network run faster?"
SENTENCES = [
    "The bakery on the corner sells out of rye bread by noon.",
    "Fusing operators cuts the latency of deep learning inference.",
    "She trains for the marathon by running every morning.",
    "A GPU multiplies large matrices much more quickly than a CPU.",
    "Heavy rain is expected along the coast this weekend.",
]


def main() -> None:
    query, sentences = sys.argv[1] if sys.argv[1:] else QUERY, sys.argv[2:] or SENTENCES
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    encodings = tokenizer.encode_batch([query, *sentences])
    feeds = {
        "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.int64),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings], np.int64),
    }

    session = hg.load(f"hf:{REPOSITORY}/onnx/model.onnx")
    milliseconds = []
    for _ in range(21):
        start = time.perf_counter()
        tokens = session.run(feeds)["last_hidden_state"]
        milliseconds.append((time.perf_counter() - start) * 1e3)

    # A sentence's embedding points the way of the sum of its tokens, padding left out.
    embeddings = (tokens * feeds["attention_mask"][..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    print(f"query: {query}\n")
    for score, sentence in sorted(zip(embeddings[1:] @ embeddings[0], sentences, strict=True), reverse=True):
        print(f"{score:6.3f}  {sentence}")

    batch, length = feeds["input_ids"].shape
    first, *warm = milliseconds
    print(f"\ndevice:  {session.runtime.device} ({session.runtime.description})")
    print(f"latency: {statistics.median(warm):.2f} ms for {batch} x {length} tokens; the first run took {first:.0f} ms")


if __name__ == "__main__":
    try:
        main()
    except hg.Error as error:
        sys.exit(f"error: {error}")
