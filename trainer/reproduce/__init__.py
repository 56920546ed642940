"""The two papers' experiments. Nothing that serves imports this."""
