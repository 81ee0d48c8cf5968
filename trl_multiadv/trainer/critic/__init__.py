"""PPO: a value head on the policy's hidden states, and the credit that it gives each token."""
