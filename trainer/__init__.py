"""The simulator and the learning code. The only home of torch."""
