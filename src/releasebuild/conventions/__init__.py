"""What the Hugging Face libraries and common trainers expect of a model or a dataset. Each fact stands here once."""
