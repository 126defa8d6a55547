"""Finding and importing plugins, and telling when their code has changed."""
