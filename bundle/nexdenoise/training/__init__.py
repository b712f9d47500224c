"""Data, losses, an optimiser and checkpoints for MONAI's SupervisedTrainer."""
