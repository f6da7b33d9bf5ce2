"""The subcommands that this package adds. They import PyTorch only when they run."""
