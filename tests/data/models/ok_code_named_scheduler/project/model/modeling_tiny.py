from transformers import LlamaForCausalLM as Tiny

from .scheduler import STEPS

__all__ = ["STEPS", "Tiny"]
