"""What the rules are given. All that is read from files goes through `ctx.learn`, except for the card."""
