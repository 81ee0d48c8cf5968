"""Where the fast path stands in for TRL's."""
