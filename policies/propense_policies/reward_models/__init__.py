"""Models of the reward. To add one, write a RewardModel and name it in registry.py."""
