"""Data, losses, optimiser and handlers for MONAI's SupervisedTrainer."""
