"""Show that the trainer is right and fast on this machine's GPU, without a network: `make gpu-check`."""
