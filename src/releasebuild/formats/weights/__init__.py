"""Model weights: safetensors, PyTorch files, and the tensors in them."""
