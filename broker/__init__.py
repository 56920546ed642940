"""The broker: a pure core, the store, and thin gRPC servicers."""
