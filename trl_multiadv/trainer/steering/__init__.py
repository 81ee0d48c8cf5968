"""Hold a run to its targets, by steering where that can work and by the PI controller elsewhere."""
