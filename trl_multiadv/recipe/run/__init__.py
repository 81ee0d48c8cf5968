"""What surrounds a run: its folder, stored settings, progress and processes."""
