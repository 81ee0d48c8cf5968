"""Everything about targets that needs no trainer: bounds, the controller, the test on validation prompts, warnings."""
