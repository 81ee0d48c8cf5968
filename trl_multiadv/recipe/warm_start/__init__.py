"""A first stage of a recipe: TRL's SFT on demonstrations, or its distillation from a teacher."""
