"""The chat engine for GGUF models, on llama-cpp-python's bindings to llama.cpp."""
