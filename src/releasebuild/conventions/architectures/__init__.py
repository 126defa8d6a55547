"""Which tensors a model of transformers or diffusers has, given its config."""
