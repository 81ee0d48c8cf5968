"""What a run logs and warns of. Nothing else writes to TRL's logs."""
