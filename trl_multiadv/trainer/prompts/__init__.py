"""Whether the model can read each prompt whole."""
