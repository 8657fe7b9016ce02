"""What lies between text and the token ids of a language model."""
