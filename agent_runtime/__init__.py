"""From the state of a fleet to placements. No network, no clock and no torch."""
