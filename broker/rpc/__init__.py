"""gRPC servicers. They translate, and leave decisions to the core."""
