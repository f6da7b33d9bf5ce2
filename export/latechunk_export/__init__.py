"""From a checkpoint to a bundle, without PyTorch."""
