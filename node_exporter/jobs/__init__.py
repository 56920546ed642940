"""The node's side of running jobs: what it holds, which worker runs what, and what comes back."""
