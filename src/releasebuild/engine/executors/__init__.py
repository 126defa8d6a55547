"""Where hashing and `ctx.map` run: on this machine, or on a plugin's executor."""
