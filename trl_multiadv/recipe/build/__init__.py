"""From a recipe's settings to its model, data, rewards and agent."""
