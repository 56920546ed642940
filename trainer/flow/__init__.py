"""Learning flow control: actors, their shared message and critic, and their bounds."""
