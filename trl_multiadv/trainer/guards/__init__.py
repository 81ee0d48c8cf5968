"""Keep a run from losing its work, or from wasting it in silence."""
