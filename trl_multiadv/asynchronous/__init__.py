"""Estimators and targets for TRL's AsyncGRPOTrainer. All of it runs in TRL's rollout process."""
