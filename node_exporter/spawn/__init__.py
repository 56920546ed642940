"""The processes that start jobs. They never load gRPC, and import little so that they stay small.

node ── helper ─┬─ worker ── a command, or a Python task in the worker itself
                └─ template, which has imported one task and forks workers for the helper to adopt

The helper keeps the node's privileges and never sees a job. A template has the job user's, and never sees a
job either. A worker has the job user's, runs one job at a time, and talks to the node directly.
"""
