"""Asks SmolLM2-135M-Instruct two questions, and prints its replies as they come.

usage: python examples/chat.py [MODEL]     needs the extra 'llm'; MODEL may be a GGUF file or a safetensors folder
"""

import sys

import hotgraph as hg

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "Which river runs through that city?"]


def main() -> None:
    messages = []
    with hg.LanguageModel(sys.argv[1] if sys.argv[1:] else MODEL) as model:
        for question in QUESTIONS:
            print(f"> {question}")
            messages.append({"role": "user", "content": question})
            reply = ""
            # The earlier turns are still in the KV cache, so only the new question is read.
            for piece in model.chat(messages, max_tokens=64):
                print(piece, end="", flush=True)
                reply += piece
            print("\n")
            messages.append({"role": "assistant", "content": reply})
        print(f"device: {model.runtime.device} ({model.runtime.description})")


if __name__ == "__main__":
    try:
        main()
    except hg.Error as error:
        sys.exit(f"error: {error}")
