"""The bottom layer: writes LLVM text and turns it into code. It knows nothing of tensors."""
